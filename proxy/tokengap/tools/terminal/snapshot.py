"""One look at one proxy or several: what `top` draws, and its JSON."""

from heapq import nlargest

from tokengap.admin.store import RANKS
from tokengap.model.summary import Lists, Summary
from tokengap.tools.terminal.admin_client import Admin, AdminError, ask_all
from tokengap.tools.terminal.replicas import Replica, merge, replicas

LIVE_ROWS = 30
LATENCY_SECONDS = 0.1  # between asking for the figures and for the lists


class Snapshot(Lists, kw_only=True):
    summary: Summary
    replicas: list[Replica] | None = None  # if there are several


async def look(admins: list[Admin], window: float, limit: int, filters: dict[str, str]) -> Snapshot:
    several = len(admins) > 1

    async def ask(admin: Admin) -> tuple[Summary, Lists]:
        summary = await admin.summary(window=f"{window:f}s", model=filters["model"], traffic="1" * several)
        # The lists cover the same time as the figures, unless a search or a period says what to list.
        within = (
            ""
            if any(map(filters.get, ("q", "since", "until")))
            else f"{summary.covered_seconds + LATENCY_SECONDS:f}s"
        )
        query = {"within": within, "limit": str(limit), "live_limit": str(LIVE_ROWS)}
        return summary, await admin.lists(**filters, **query)

    answers, errors = await ask_all(admins, ask)
    if not answers:
        raise AdminError("\n".join(errors.values()))
    summaries = {name: summary for name, (summary, _) in answers.items()}
    lists = [each for _, each in answers.values()]
    live = [record for each in lists for record in each.live]
    return Snapshot(
        summary=merge(summaries, errors) if several else summaries[admins[0].name],
        replicas=replicas(summaries, errors) if several else None,
        live=sorted(
            live, key=lambda record: (not record.overdue, bool(record.waiting), -(record.silent_ms or 0))
        ),
        recent=nlargest(limit, (record for each in lists for record in each.recent), key=lambda r: r.ended),
        worst=nlargest(limit, (record for each in lists for record in each.worst), key=RANKS["gap"]),
        matched=sum(each.matched for each in lists),
        missing=[missing for each in lists for missing in each.missing],
    )
