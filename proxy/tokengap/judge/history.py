"""Traffic by model and step of time, and the limits on the names that it keeps apart."""

from collections import defaultdict
from collections.abc import Mapping

from tokengap.model.terms import OTHER
from tokengap.model.traffic import Traffic

_ROUND_SECONDS = (1, 5, 10, 30, 60, 120, 600, 1200, 3600, 7200, 21600, 43200, 86400)  # each divides the next


def longer_step(seconds: int) -> int:
    """Return the next round length of time, which is a multiple of this one."""
    return next((each for each in _ROUND_SECONDS if each > seconds), 2 * seconds)


class History:
    def __init__(self, step_seconds: int) -> None:
        self.step_seconds = step_seconds
        self.models: defaultdict[str, dict[int, Traffic]] = defaultdict(dict)  # by the start of each step

    def at(self, model: str, second: int) -> Traffic:
        steps, start = self.models[model], second - second % self.step_seconds
        return steps.get(start) or steps.setdefault(start, Traffic())

    def steps(self, model: str, since: int, until: int) -> list[Traffic]:
        """Return the steps that start from `since` and before `until`."""
        own, step = self.models.get(model, {}), self.step_seconds
        starts = range(since + -since % step, until, step)
        return [own[start] for start in min(starts, own, key=len) if start in own and start in starts]

    def lengthen(self, step_seconds: int) -> None:
        self.step_seconds = step_seconds
        for model, shorter in self.models.items():
            self.models[model] = {}
            while shorter:
                start, traffic = shorter.popitem()
                if (
                    longer := self.models[model].setdefault(start - start % step_seconds, traffic)
                ) is not traffic:
                    longer.merge(traffic)

    def forget(self, before: float) -> list[tuple[str, int, Traffic]]:
        """Return the steps that it drops, each with its model and its start."""
        old = [
            (model, *step) for model, own in self.models.items() for step in own.items() if step[0] < before
        ]
        for model, start, _ in old:
            del self.models[model][start]
            if not self.models[model]:
                del self.models[model]
        return old


class Names:
    """Clients choose the names of models and the values of tags, so only so many are kept apart.

    Models that were never served have a limit of their own, so that typing errors crowd out no real model.
    """

    def __init__(self, models: int, unserved_models: int, tag_values: int, other_models: str = OTHER) -> None:
        self._most_models, self._most_unserved, self._most_values = models, unserved_models, tag_values
        self._other_models = other_models
        # Each has the time at which a name was last seen.
        self._served: dict[str, float] = {}
        self._unserved: dict[str, float] = {}
        self._values: defaultdict[str, dict[str, float]] = defaultdict(dict)

    def model(self, name: str, served: bool, at: float = 0.0) -> str:
        if name in self._served or (served and len(self._served) < self._most_models):
            self._served[name] = at
        elif name in self._unserved or (not served and len(self._unserved) < self._most_unserved):
            self._unserved[name] = at
        else:
            return self._other_models
        return name

    def tag(self, name: str, value: str, at: float) -> str:
        if room := value in (values := self._values[name]) or len(values) < self._most_values:
            values[value] = at
        return f"{name}={value if room else OTHER}"

    def tags(self, tags: Mapping[str, str] | None, at: float = 0.0) -> tuple[str, ...]:
        return tuple([self.tag(name, value, at) for name, value in tags.items()]) if tags else ()

    def forget(self, before: float) -> None:
        for seen in (self._served, self._unserved, *self._values.values()):
            for name in [name for name, at in seen.items() if at < before]:
                del seen[name]
