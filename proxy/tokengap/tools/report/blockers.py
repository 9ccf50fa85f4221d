"""Remember the requests whose prefill delayed others. The log's records may come in any order."""

from collections import Counter, OrderedDict

from msgspec.structs import replace

from tokengap.model.record import Record
from tokengap.model.summary import Blocker

KEPT = 10_000
LONG_PROMPT_TOKENS = 1000


class Blockers:
    def __init__(self) -> None:
        self._callers = Counter[str]()  # delayed requests, by the id of the one that delayed them
        self._known: dict[str, Blocker] = {}
        self._long_prompts: OrderedDict[str, Blocker] = OrderedDict()  # the latest

    def see(self, record: Record) -> None:
        """Call this for every record. A blocker may be logged before or after the requests it delayed."""
        id, tokens = record.id, record.input_tokens
        if (blamed := id in self._callers) or (tokens and tokens >= LONG_PROMPT_TOKENS):
            table = self._known if blamed else self._long_prompts
            table[id] = Blocker.of(record)
            if len(self._long_prompts) > KEPT:
                self._long_prompts.popitem(last=False)

    def keep(self, id: str) -> None:
        if len(self._callers) >= 2 * KEPT:
            self._callers = Counter(dict(self._callers.most_common(KEPT)))
            self._known = {kept: each for kept, each in self._known.items() if kept in self._callers}
        self._callers[id] += 1
        if id in self._long_prompts:
            self._known[id] = self._long_prompts.pop(id)

    def describe(self, id: str, callers: int) -> Blocker:
        return replace(self._known.get(id) or Blocker(id=id), callers=callers)
