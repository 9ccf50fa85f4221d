"""The bad periods of the last day, which are found as `report` finds them in a log."""

from time import monotonic

from tokengap.admin.day import DAY_SECONDS
from tokengap.admin.store import Store
from tokengap.admin.window import Window
from tokengap.model.summary import Blocker, Period
from tokengap.model.traffic import ModelTraffic, Traffic
from tokengap.wording.periods import Source, periods

DENIAL_SECONDS = 60  # in a shorter time, the denied requests may merely be the first to have ended
KEPT_FOR = 20  # times as long as the search took, so that it uses a small part of the supervisor's time


class DayPeriods:
    def __init__(self, window: Window, store: Store) -> None:
        self._window, self._store = window, store
        self._found: list[Period] = []
        self._good_until = 0.0

    def get(self) -> list[Period]:
        if (began := monotonic()) >= self._good_until:
            self._found = periods(self._source(began), [])
            self._good_until = began + KEPT_FOR * (monotonic() - began)
        return self._found

    def _source(self, now: float) -> Source:
        window, settings = self._window, self._window.totals.settings
        wholes = {name: Traffic.sum(ticks.values()) for name, ticks in window.ticks.models.items()}
        # Ticks have the tags of harmed requests alone.
        has_tags = any(whole.tagged for whole in wholes.values())
        day = window.counted(window.steps(now, DAY_SECONDS), now) if has_tags else {}
        models = {}
        for name, whole in wholes.items():
            whole.tagged = day[name].traffic.tagged if name in day else {}
            served = name in window.totals.labelled_models
            models[name] = ModelTraffic(whole, settings.budgets_of(name), served)
        return Source(
            window.ticks, models, self._blocker, lambda _, __, seconds: seconds >= DENIAL_SECONDS, dated=True
        )

    def _blocker(self, id: str, harmed: int) -> Blocker:
        kept = self._store.get(id)
        return Blocker.of(kept.record, harmed) if kept else Blocker(id=id, callers=harmed)
