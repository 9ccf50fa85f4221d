"""A report as one file that opens offline. It is drawn by the admin page's own modules, which it carries."""

import base64
import hashlib
import html
import io
import json
import re
from collections import Counter
from importlib.resources import files
from string import Template

import msgspec
from rich.console import Console

from tokengap import __version__
from tokengap.diagnose.explain import explain
from tokengap.model.record import Record
from tokengap.model.summary import Explained
from tokengap.model.units import ms
from tokengap.tools.report import notes, text
from tokengap.tools.report.document import Report
from tokengap.tools.report.summary import Summary

PICTURES = 4
_IMPORT = re.compile(r'(?<=from ")\./([\w-]+\.js)')
_FOLDERS = (files("tokengap.tools.report") / "page", files("tokengap.admin") / "page")


def _source(name: str) -> str:
    return next(folder / name for folder in _FOLDERS if (folder / name).is_file()).read_text("utf-8")


def _data_url(kind: str, content: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.encode()).decode()}"


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """This module and all that it imports, as an import map. A data: URL can have no relative imports."""
    if name not in found:
        source = _source(name)
        found[name] = _data_url("text/javascript", _IMPORT.sub(r"\1", source))
        for imported in _IMPORT.findall(source):
            _modules(imported, found)
    return found


def _pictured(summary: Summary) -> list[Explained]:
    """The worst request of each of the commonest harms, or else the longest stalls."""
    harms = Counter({harm: worst.seen for harm, worst in summary.worst_by_harm.items()})
    records = [summary.worst_by_harm[harm].records()[0] for harm, _ in harms.most_common()]
    unique: dict[str, Record] = {each.id: each for each in records or summary.worst_streams.records()}
    return [
        Explained(
            **msgspec.structs.asdict(each),
            explanation=explain(each, summary.budgets_of(each.model)),
            stall_threshold_ms=ms(summary.budgets_of(each.model).stall_threshold),
        )
        for each in list(unique.values())[:PICTURES]
    ]


def _as_text(report: Report) -> str:
    """For a mail reader or a preview that runs no script."""
    out = Console(file=(written := io.StringIO()), width=120, markup=False, emoji=False, force_terminal=False)
    for part in text.render(report):
        out.print(part)
    return written.getvalue()


def page(report: Report, summary: Summary) -> str:
    data = {
        "report": report,
        "pictured": _pictured(summary),
        "worst": [msgspec.structs.replace(each, timeline=None) for each in summary.worst_callers.records()],
        "troubles": list(notes.troubles(report)),
        "left_out": list(notes.left_out(report)),
        "version": __version__,
    }
    modules = _modules("report.js", {})
    main = modules.pop("report.js")
    imports = json.dumps({"imports": modules})
    return Template(_source("report.html")).substitute(
        imports=imports,
        imports_hash=base64.b64encode(hashlib.sha256(imports.encode()).digest()).decode(),
        main=main,
        icon=_data_url("image/svg+xml", _source("icon.svg")),
        style=_data_url("text/css", _source("style.css") + _source("report.css")),
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),  # or a name could end the script
        text=html.escape(_as_text(report)),
    )
