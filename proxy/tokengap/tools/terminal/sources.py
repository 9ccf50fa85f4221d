"""Look for requests in the memory of running proxies and in logs, for `show`."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from tokengap.judge.results import judge
from tokengap.judge.selection import Selection, checked
from tokengap.logs.decoding import CUT
from tokengap.logs.log import LogReader
from tokengap.model.budgets import Budgets
from tokengap.model.record import Record
from tokengap.model.summary import Explained
from tokengap.model.units import count
from tokengap.tools.terminal.admin_client import Admin, ask_all
from tokengap.tools.terminal.progress import reading
from tokengap.wording.explain import explained
from tokengap.wording.health import explain_missing

MOST_WHOLE = 10_000  # matches of a whole id that are kept from each source
MOST_PARTIAL = 200
_PAGE = 1000


class Found(NamedTuple):
    source: str
    record: Record


@dataclass
class Sources:
    admins: list[Admin]
    logs: dict[str, str]  # the path of each, by the name that it was given
    budgets_of: Callable[[str], Budgets]  # a log does not have them
    troubles: dict[str, str] = field(default_factory=dict)  # why a source was not searched to its end
    _hints: list[str] = field(default_factory=list)

    def find(self, texts: Collection[str], besides: str = "") -> list[Found]:
        """Return the requests with one of these as an id or, if there are none, as part of one."""
        searches = [Selection(q=checked("q", text)) for text in texts]
        admins = [admin for admin in self.admins if admin.name != besides and admin.name not in self.troubles]
        records, errors = asyncio.run(ask_all(admins, lambda admin: _in_memory(admin, searches)))
        self.troubles |= errors
        records |= {name: self._in_log(name, searches) for name in self.logs if name != besides}
        found: dict[str, Found] = {}
        for source, own in records.items():
            for record in own:
                found.setdefault(record.id, Found(source, record))
        whole = [
            each for each in found.values() if any(search.is_whole_id(each.record) for search in searches)
        ]
        return whole or list(found.values())

    def _in_log(self, name: str, searches: list[Selection]) -> list[Record]:
        def on_unsound(text: str, reason: str) -> None:
            if reason != CUT and any(search.q in text.lower() for search in searches):
                self.troubles[name] = f"{name}: the matching line is not a whole record ({reason})"

        log = LogReader(self.logs[name], on_unsound)
        whole, partial = deque[Record](maxlen=MOST_WHOLE), deque[Record](maxlen=MOST_PARTIAL)
        with reading([self.logs[name]]) as on_bytes:
            for record in log.read(on_bytes):
                for search in searches:
                    if search.finds(record):
                        record.result = judge(record, self.budgets_of(record.model)).result
                        (whole if search.is_whole_id(record) else partial).appendleft(record)
        if log.damage:
            self.troubles[name] = f"{name}: {log.damage}"
        elif not log.records:
            self._hints.append(f"{log.why_empty()}.")
        elif log.lines > log.records:
            self._hints.append(f"Of {count(log.lines, 'line')} in {name}, {log.records:,} are whole records.")
        return [*whole, *partial]

    def explained(self, found: Found) -> Explained:
        """Add its explanation, and its timeline if there is one."""
        asked = [admin for admin in self.admins if admin.name == found.source]
        answers, errors = asyncio.run(ask_all(asked, lambda admin: admin.explained(found.record.id)))
        self.troubles |= errors
        return answers.get(found.source) or explained(found.record, self.budgets_of(found.record.model))

    def elsewhere(self) -> list[str]:
        """Return where a request may be that was not found."""
        answering = [admin for admin in self.admins if admin.name not in self.troubles]
        summaries, _ = asyncio.run(ask_all(answering[:1], Admin.summary))
        return self._hints + [
            place for each in summaries.values() for place in explain_missing(each.instance)
        ]


async def _in_memory(admin: Admin, searches: list[Selection]) -> list[Record]:
    records: list[Record] = []
    for search in searches:
        for offset in range(0, MOST_WHOLE, _PAGE):
            lists = await admin.lists(q=search.q, limit=str(_PAGE), offset=str(offset), live_limit="100")
            records += lists.live + lists.recent
            if lists.matched <= offset + _PAGE or not any(map(search.is_whole_id, lists.recent)):
                break
    return records
