"""All traffic since the start, under the labels of its series.

A counter must never fall, so what has counted as `other` stays there. That is why the limits on labels apply
here, as traffic is added, and nowhere else.
"""

import logging
from collections import defaultdict

from tokengap.config.settings import Settings
from tokengap.judge import counting
from tokengap.judge.history import Names
from tokengap.model.budgets import LIMITS, Budgets
from tokengap.model.histogram import Histogram
from tokengap.model.judgement import Judgement
from tokengap.model.metrics import Target
from tokengap.model.record import Record
from tokengap.model.terms import OTHER, Api
from tokengap.model.traffic import Traffic

MAX_PAIRS = 32
MAX_TAG_VALUES = 64  # of each tag

Pair = tuple[str, str]  # the labels `model` and `api`

logger = logging.getLogger("tokengap")


class Totals:
    def __init__(self, settings: Settings) -> None:
        self.pairs: dict[Pair, Traffic] = {}
        self.tags: defaultdict[str, Traffic] = defaultdict(Traffic)  # by NAME=VALUE
        self.limits_reached: set[str] = set()  # "model", or the name of a tag
        self.loop_lag = Histogram(settings.edges["loop_lag_seconds"])
        self._names = Names(0, 0, MAX_TAG_VALUES)
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Apply new settings. Series that have counted anything are kept."""
        self.settings = settings
        self.pairs = {pair: own for pair, own in self.pairs.items() if own != Traffic() or pair[0] == OTHER}
        listed = sorted((model, api) for model in settings.model for api in Api)
        self.pairs |= {pair: Traffic() for pair in listed if pair not in self.pairs}
        self._labelled = {pair for pair in listed or self.pairs if pair[0] != OTHER}
        self.labelled_models = {model for model, _ in self._labelled}
        if settings.model or len(self._labelled) < MAX_PAIRS:
            self.limits_reached.discard("model")

    def label(self, target: Target) -> Pair:
        """Without `--model`, a name gets series by succeeding once, or by having its own budgets."""
        pair, settings = (target.model, target.api), self.settings
        if pair not in self._labelled and target.model != OTHER and not settings.model:
            if target.model in settings.models or (target.succeeded and len(self._labelled) < MAX_PAIRS):
                self._labelled.add(pair)
                self.labelled_models.add(target.model)
            elif target.succeeded:
                self._reached("model", f"{MAX_PAIRS} pairs of model and API", "list yours with --model")
        if (pair := pair if pair in self._labelled else (OTHER, target.api)) not in self.pairs:
            self.pairs[pair] = Traffic()
        return pair

    def of(self, target: Target) -> Traffic:
        pair = self.label(target)
        return self.pairs[pair]

    def add_samples(self, target: Target, traffic: Traffic, budgets: Budgets) -> None:
        (total := self.of(target)).merge(traffic)
        for limit in LIMITS:
            if histogram := traffic.figure(limit.figure):
                total.add("budget_samples", limit.name, histogram.samples)
                total.add("budget_exceeded", limit.name, histogram.over(limit.seconds(budgets)))

    def add_tags(self, tags: dict[str, str], judgement: Judgement, record: Record | None) -> None:
        for (name, value), tag in zip(tags.items(), self._names.tags(tags), strict=True):
            if tag != f"{name}={value}":
                self._reached(name, f"{MAX_TAG_VALUES} values of the tag {name}", "the log has them all")
            (total := self.tags[tag]).count(judgement)
            if record:
                counting.add_stalls(total, record)
            if record and record.ttft_ms is not None:
                total.histogram(("ttft_seconds", ""), self.settings.edges["ttft_seconds"]).add(
                    record.ttft_ms / 1000
                )

    def _reached(self, label: str, limit: str, fix: str) -> None:
        if label not in self.limits_reached:
            self.limits_reached.add(label)
            logger.warning(
                'the label limit is reached: %s have series, and any more count as "other"; %s', limit, fix
            )
