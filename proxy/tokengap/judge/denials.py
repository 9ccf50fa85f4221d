"""Find when clients are shut out: nearly all requests get a 4xx. A few 4xx are only a client's mistake."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from tokengap.judge.past import BEGAN, Asked
from tokengap.model.budgets import (
    DENIED_IN_A_ROW,
    DENIED_SHARE,
    FEW_CALLERS,
    UNSERVED_REQUESTS,
    UNSERVED_SHARE,
)
from tokengap.model.judgement import CLIENT_ERROR, Judgement
from tokengap.model.terms import OTHER, Result
from tokengap.model.traffic import EVERYONE, Models, ModelTraffic, ShutOut

LATEST = 50
LASTING_SECONDS = 10.0  # fewer than LATEST denials count only if they last this long, unlike one burst

Plausible = Callable[[str, int, float], bool]  # takes a model, its denials, and their span in seconds


def _kind(denials: Counter[str]) -> str:
    """Return the kind that nearly all of these denials are, or else the word for any 4xx."""
    kind, number = denials.most_common(1)[0]
    return kind if number >= DENIED_SHARE * denials.total() else CLIENT_ERROR


def nearly_all(requests: Iterable[tuple[Judgement, int]]) -> tuple[str, int] | None:
    """If nearly all of these requests for output were denied, return the kind and how many got it."""
    denials, asked = Counter[str](), 0
    for judgement, number in requests:
        asked += number * judgement.asked
        if judgement.denial:
            denials[judgement.denial] += number
    if not denials or denials.total() < DENIED_SHARE * asked:
        return None
    return (kind := _kind(denials)), denials[kind] or denials.total()


def denying(models: Models) -> dict[str, tuple[str, int]]:
    """Return the models that deny nearly all of their traffic, each with the denial and its count."""
    found = {name: nearly_all(model.traffic.requests.items()) for name, model in models.items()}
    return {
        name: denial
        for name, denial in found.items()
        if denial and not any(each.crowds_out for each in models[name].shut_out.values())
    }


def _was_served(model: ModelTraffic) -> bool:
    return model.served or model.traffic.table("results")[Result.GOOD] > 0


def with_outages(models: Models) -> Models:
    """Mark the models whose whole traffic shows an outage, and unmark the names that may be typing errors."""
    found = denying(models)
    overall = nearly_all(each for model in models.values() for each in model.traffic.requests.items())
    asked = sum(model.traffic.number(lambda j: j.asked) for model in models.values())
    unserved = sum(number for name, (_, number) in found.items() if not _was_served(models[name]))

    def marked(name: str, model: ModelTraffic) -> ModelTraffic:
        denial, number = found.get(name, ("", 0))
        shut_out, enough = dict(model.shut_out), number >= FEW_CALLERS
        if not _was_served(model):
            shut_out.pop(EVERYONE, None)
            enough = unserved >= max(UNSERVED_REQUESTS, UNSERVED_SHARE * asked)
        if denial and (enough or (overall and overall[1] >= FEW_CALLERS)):
            shut_out[EVERYONE] = ShutOut(denial, "throughout")
        return model._replace(shut_out=shut_out)

    return {name: marked(name, model) for name, model in models.items()}


def shut_out_tags(models: Models) -> dict[str, ShutOut]:
    """Return each NAME=VALUE whose requests are denied by models that serve other requests."""
    serving = [model for model in models.values() if EVERYONE not in model.shut_out]
    found = {tag: each for model in serving for tag, each in model.shut_out.items()}
    if loud := {tag: each for tag, each in found.items() if each.crowds_out}:
        return loud  # these requests would also dominate every other tag that they have
    tagged = defaultdict[str, list[tuple[Judgement, int]]](list)
    for (tag, judgement), number in (each for model in serving for each in model.traffic.tagged.items()):
        tagged[tag].append((judgement, number))
    for tag, requests in tagged.items():
        if (denial := nearly_all(requests)) and denial[1] >= FEW_CALLERS:
            found[tag] = ShutOut(denial[0], "throughout")
    return {tag: each for tag, each in found.items() if not tag.endswith(f"={OTHER}")}


def _denied_run(asked: Iterable[Asked]) -> list[Asked]:
    """Return the longest run of the newest requests that were nearly all denied, the oldest first."""
    newest_first, denied, length = sorted(asked, key=BEGAN, reverse=True), 0, 0
    for number, (began, denial, _) in enumerate(newest_first, 1):
        if number > LATEST and denied + 1 < DENIED_SHARE * number:
            break
        denied += bool(denial)
        lasting = newest_first[0][0] - began >= LASTING_SECONDS
        if denial and denied >= DENIED_SHARE * max(number, 0 if lasting else LATEST):
            length = number if denied >= DENIED_IN_A_ROW else length
    return newest_first[:length][::-1]


def _only_tag(run: list[Asked]) -> str | None:
    """Return the tag that nearly all the denied have, if others are served. A team may retry in a loop."""
    denied = [tags for _, denial, tags in run if denial]
    later = [tags for began, denial, tags in run if not denial and 2 * began > run[0][0] + run[-1][0]]
    counts = Counter(tag for tags in denied for tag in tags)
    shared = [tag for tag, number in counts.items() if number >= DENIED_SHARE * len(denied)]
    return min((tag for tag in shared if sum(tag not in tags for tags in later) > 1), default=None)


def lately_shut_out(
    latest: Mapping[str, list[Asked]], plausible: Plausible = lambda *_: True
) -> dict[str, dict[str, ShutOut]]:
    """Return for each model who is shut out of it, by the requests that began last.

    `latest` should have running requests too. A denial ends at once, so those that have ended overstate it.
    """
    found = defaultdict[str, dict[str, ShutOut]](dict)
    with_denials = [name for name, asked in latest.items() if any(each[1] for each in asked)]

    def test(names: Iterable[str], who: str, asked: Iterable[Asked]) -> None:
        if run := _denied_run(asked):
            kind, only = (
                _kind(Counter(each[1] for each in run if each[1])),
                who == EVERYONE and _only_tag(run),
            )
            for name in names:
                if plausible(name, len(run), run[-1][0] - run[0][0]):
                    found[name][only or who] = ShutOut(kind, "lately", crowds_out=bool(only))

    by_tag = defaultdict[str, list[Asked]](list)
    for each in (each for asked in latest.values() for each in asked if with_denials):
        for tag in each[2]:
            by_tag[tag].append(each)
    for tag, asked in by_tag.items():
        test(with_denials, tag, asked)
    for name in with_denials:
        test([name], EVERYONE, latest[name])
    if len(with_denials) > 1:  # one key serves many models, which may each have few requests
        last_denied = [name for name in with_denials if max(latest[name], key=BEGAN)[1]]
        test(last_denied, EVERYONE, (each for asked in latest.values() for each in asked))
    return found
