"""/api/streams: the requests that a selection picks, and how many of them memory cannot give."""

import heapq
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic, time
from typing import Any

from msgspec.structs import replace

from tokengap.admin.day import DAY_SECONDS, RECENT_SECONDS
from tokengap.admin.log_search import LogSearch
from tokengap.admin.store import RANKS, Kept, Store, kept_of
from tokengap.admin.window import Window
from tokengap.ipc.messages import Finished, Query
from tokengap.judge.results import judge
from tokengap.judge.running import Running
from tokengap.judge.selection import FILTERS, Selection, wanted_values
from tokengap.model.budgets import Budgets
from tokengap.model.judgement import WORKER_DIED, Judged
from tokengap.model.record import Record
from tokengap.model.summary import Lists
from tokengap.model.terms import OTHER
from tokengap.model.traffic import Models, ModelTraffic, Traffic
from tokengap.wording.health import why_missing

MAX_LIMIT = 1000
SLACK_SECONDS = 1.0
MAX_LIVE = 100  # a worker has to describe these between its other work


def _began_in(query: dict[str, Any], started: float) -> bool:
    return bool((query["since"] or 0) <= started < (query["until"] or math.inf))


@dataclass
class Lister:
    window: Window
    store: Store
    ask_workers: Callable[[Query], Awaitable[list[Finished]]]
    log: LogSearch

    async def lists(self, query: dict[str, Any], running: list[Running], now: float) -> Lists:
        """`query` has the route's parameters. `running` are the same requests that the figures count."""
        counted, is_counted = self._counted(query, now)
        wanted = self._selection(query, {*counted, *(each.progress.target.model for each in running)})
        picked = {e.progress.id: e for e in running if wanted.matches(self.window.running(e, now))}
        # Workers first: a request that ends meanwhile is then in the store.
        live = await self._live(wanted, picked, query["live_limit"]) if query["live_limit"] else []
        everything = self.store.all()
        kept = [each for each in everything if wanted.matches(each.judged)]

        missing = Counter[str]()
        if wanted.countable:
            ended = wanted.within(counted)
            missing["lost"] = ended.number(lambda j: j.harm and j.harm.failure == WORKER_DIED)
            missing["forgotten"] = sum(ended.requests.values()) - missing["lost"] - sum(map(is_counted, kept))
        if query["live_limit"]:
            missing["frozen"] = sum(each.frozen for each in picked.values())
            if len(live) == query["live_limit"]:
                missing["over_limit"] = len(picked) - missing["frozen"] - len(live)

        logged, complete = await self._logged(wanted, [*live, *(each.record for each in kept)])
        in_time = self._time_test(query, now)
        kept = [each for each in [*kept, *logged] if in_time(each) or wanted.is_whole_id(each.record)]
        live = [each for each in live if _began_in(query, each.started) or wanted.is_whole_id(each)]
        start, end, rank = query["offset"], query["offset"] + query["limit"], RANKS[query["rank"]]
        recent = heapq.nlargest(end, kept, key=lambda each: (wanted.is_whole_id(each.record), each.ended))
        ranked = [each.record for each in kept if rank(each.record)]
        models = Counter(each.record.model for each in everything).most_common(MAX_LIMIT)
        return Lists(
            live=sorted(live, key=lambda each: not wanted.is_whole_id(each)),
            recent=[each.record for each in recent[start:]],
            worst=heapq.nlargest(end, ranked, key=rank)[start:],
            matched=len(kept),
            ranked=len(ranked),
            log_searched_in_part=not complete,
            missing=[why_missing(why, number) for why, number in (+missing).items()],
            models=sorted(name for name, _ in models),
        )

    def _counted(self, query: dict[str, Any], now: float) -> tuple[Models, Callable[[Kept], bool]]:
        """Return what the figures count in the time that is asked for, and a test for those requests."""
        window = self.window
        if query["state"] == "live":
            return {}, lambda each: False
        if query["since"] or query["until"]:
            # Only whole ticks are counted. They have the requests for output, and the tags of the harmed.
            tick, budgets_of = window.ticks.step_seconds, window.totals.settings.budgets_of
            since = tick * math.ceil((query["since"] or time() - DAY_SECONDS) / tick)
            until = tick * math.floor((query["until"] or time()) / tick)
            counted = {
                name: ModelTraffic(Traffic.sum(window.ticks.steps(name, since, until)), budgets_of(name))
                for name in window.ticks.models
            }
            return counted, lambda each: each.judged.judgement.asked and since <= each.started < until
        # `within` is exact, and the steps that come nearest to it tell what is missing.
        seconds = query["window"] or min(query["within"] or RECENT_SECONDS, DAY_SECONDS) - SLACK_SECONDS
        steps = window.steps(now, max(seconds, SLACK_SECONDS))
        start = window.started_at + steps.start
        return window.counted(steps, now), lambda each: start <= (each.judged.counted_at or -math.inf) <= now

    def _selection(self, query: dict[str, Any], models: set[str]) -> Selection:
        """`model=other` stands for those of these models that have no series."""
        filters = {name: query[name] for name in FILTERS if query[name]}
        if filters.get("model") != OTHER:
            return Selection(filters, query["q"])
        names = wanted_values("models", filters["models"]) if "models" in filters else {OTHER, *models}
        del filters["model"]
        return Selection(filters, query["q"]).of_models(self.window.chosen(OTHER, names))

    def _time_test(self, query: dict[str, Any], now: float) -> Callable[[Kept], bool]:
        counted_since = ended_since = -math.inf
        if query["window"]:
            counted_since = self.window.started_at + self.window.steps(now, query["window"]).start
        if query["within"]:
            ended_since = time() - query["within"]
        return lambda each: (
            (each.judged.counted_at or now) >= counted_since
            and each.ended >= ended_since
            and _began_in(query, each.started)
        )

    async def _logged(self, wanted: Selection, known: list[Record]) -> tuple[list[Kept], bool]:
        """Return what the log adds to a search, and whether all of the log was searched."""
        if not wanted.q or any(map(wanted.is_whole_id, known)):
            return [], True
        settings = self.window.totals.settings
        records, complete = await self.log.find(settings.log, wanted.q)
        found = [
            kept_of(each, settings.budgets_of(each.model)) for each in records if not self.store.get(each.id)
        ]
        for each in found:
            each.judged.counted_at = monotonic() - (time() - each.ended)
        return [each for each in found if wanted.matches(each.judged)], complete

    async def _live(self, wanted: Selection, picked: dict[str, Running], limit: int) -> list[Record]:
        """Workers describe only so many, so they are told which to put first."""
        query = Query(search=wanted.q, limit=limit)
        if wanted.filters:
            quietest = heapq.nsmallest(
                MAX_LIVE, picked, key=lambda id: picked[id].progress.quiet_since or math.inf
            )
            model = "" if wanted.q else wanted.filters.get("model", "")
            query = Query(search=wanted.q, model=model, first=frozenset(quietest), limit=MAX_LIVE)
        live = []
        for record in (each.record for each in await self.ask_workers(query)):
            # Whether it hangs is as the figures have it.
            harm = picked[record.id].judgement.harm if record.id in picked else None
            if harm and harm.when == "whole":  # only the other calls show that this one is overdue
                record.overdue, record.silent_ms = True, record.silent_ms or record.duration_ms
            request = Judged(replace(judge(record, Budgets()), harm=harm), record.model, (), record)
            if (record.id in picked or wanted.matches(request)) and not self.store.get(record.id):
                live.append(record)
        return live[:limit]
