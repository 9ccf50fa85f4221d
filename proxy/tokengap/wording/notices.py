"""The text of a notice, which a chat program shows."""

import html
import re

from tokengap.judge.incidents import WHOLE_PROXY, Notice
from tokengap.model.summary import Instance
from tokengap.model.terms import OTHER, UNKNOWN_MODEL
from tokengap.model.units import count, span
from tokengap.wording.advice import quoted

MAX_CHARS = 1900  # Discord takes 2,000
FINDINGS, MODELS = 3, 3


def notice_text(notice: Notice, instance: Instance, now: float) -> str:
    incident, where = notice.incident, f"tokengap on {quoted(instance.host)}"
    if notice.findings:
        first, *others = notice.findings
        lines = [
            f"{where} has seen a problem for {span(now - incident.began)}.",
            first.text,
            first.advice or "",
        ]
        lines += [f"Also: {each.text}" for each in others[: FINDINGS - 1]]
        lines.append("For more, open its page or run `tokengap top`.")
    else:
        names = sorted(incident.models - {WHOLE_PROXY, OTHER, UNKNOWN_MODEL})
        listed = [
            *map(quoted, names[:MODELS]),
            *[count(len(names) - MODELS, "other model")] * (len(names) > MODELS),
        ]
        whose = f" for {', '.join(listed)}" if listed else ""
        state = (
            "get answers again, but still miss their budgets"
            if incident.only_failures
            else "are served well again"
        )
        lasted = span(incident.bad_at - incident.began)
        lines = [f"{where}: requests{whose} {state}. The problem lasted about {lasted}."]
    text = "\n".join(_inert(line) for line in lines if line)
    return text if len(text) <= MAX_CHARS else text[: MAX_CHARS - 1] + "…"


def _inert(line: str) -> str:
    """Clients choose the names in a finding, and those must not start a line, link or mention anyone.

    Slack has <!channel> and <URL|text>. Mattermost, Discord and Rocket.Chat have @channel and the like.
    """
    printable = "".join(char if char.isprintable() else " " for char in line)
    return re.sub(r"(?<=@)|(?<=:)(?=//)", "\N{ZERO WIDTH SPACE}", html.escape(printable, quote=False))
