"""Recognise a canary by its token.

Its answer gets a real stream's headers, so an ingress treats both alike.
"""

import re
from collections.abc import Callable
from urllib.parse import parse_qsl, urlencode

from tokengap.canary import formats
from tokengap.canary.answer import CanaryAnswer
from tokengap.config.settings import Settings
from tokengap.http.heads import Fields, Request, Response
from tokengap.model.canary import HEADER, HINT_HEADER, StreamHeaders
from tokengap.relay.shared import Connection

_TOKEN, _HINT = HEADER.lower().encode(), HINT_HEADER.lower().encode()
_TYPE = "Content-Type"
_REPEATED = (_TYPE, "Cache-Control", "X-Accel-Buffering")


class CanaryResponder:
    """Answers canaries. `share` sends changed headers to the other workers, which pass them to `learn`."""

    def __init__(self, settings: Settings, share: Callable[[StreamHeaders], None]) -> None:
        self._token = (settings.canary_token or "").encode()
        self._seen = StreamHeaders(str(settings.upstream))
        self._share = share

    def handler_for(self, client: Connection, request: Request) -> CanaryAnswer | None:
        if not (self._token and (offered := request.values.get(_TOKEN))):
            return None
        from hmac import compare_digest  # imported late, because it costs each worker 0.6 MB

        return CanaryAnswer(client, request, self.headers) if compare_digest(offered, self._token) else None

    def note_stream(self, request: Request, response: Response) -> None:
        if not self._token:
            return
        key, seen = formats.of_path(request.path).path, self._seen.by_format
        headers = _repeatable({name: response.text(name.lower().encode()) for name in _REPEATED})
        changed = seen.pop(key, None) != headers
        seen[key] = headers
        if changed:
            self._share(self._seen)

    def learn(self, seen: StreamHeaders) -> None:
        if seen.upstream == self._seen.upstream:
            own = {key: each for key, each in self._seen.by_format.items() if key not in seen.by_format}
            self._seen.by_format = own | seen.by_format

    def headers(self, request: Request, format: formats.Format) -> Fields:
        """Return the answer's headers.

        Before any real stream, use those that the sender saw at another replica.
        """
        headers, seen = {_TYPE: format.content_type.decode()}, self._seen.by_format
        if seen:
            headers = seen.get(format.path) or next(reversed(seen.values())) | headers
            headers = headers | {HINT_HEADER: urlencode(headers)}
        elif hinted := _repeatable(dict(parse_qsl(request.text(_HINT)))):
            headers |= hinted
        headers[HEADER] = "seen" if seen or hinted else "unseen"
        return [(name.encode(), value.encode()) for name, value in headers.items()]


def _repeatable(headers: dict[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in _REPEATED if re.fullmatch("[ -~]+", headers.get(name, ""))}
