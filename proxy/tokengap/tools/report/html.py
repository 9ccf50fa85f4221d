"""A report as one file that opens offline. It contains the admin page's modules, which draw it."""

import base64
import hashlib
import html
import io
import json
import re
from importlib.resources import files
from string import Template

import msgspec
from msgspec.structs import replace
from rich.console import Console

from tokengap import __version__
from tokengap.tools.report import changes, notes, text
from tokengap.tools.report.answer import answer
from tokengap.tools.report.document import Document
from tokengap.tools.report.sums import Sums
from tokengap.wording.explain import explained

HARMS, PICTURES = 6, 4  # so many of the commonest harms get listed requests, and a picture
_IMPORT = re.compile(r'(?<=from ")\./([\w-]+\.js)')
_FOLDERS = (files("tokengap.tools.report") / "page", files("tokengap.admin") / "page")


def _source(name: str) -> str:
    return next(folder / name for folder in _FOLDERS if (folder / name).is_file()).read_text("utf-8")


def _data_url(kind: str, content: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.encode()).decode()}"


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """Make an import map of a module and its imports. A data: URL cannot import by a relative name."""
    if name not in found:
        source = _source(name)
        found[name] = _data_url("text/javascript", _IMPORT.sub(r"\1", source))
        for imported in _IMPORT.findall(source):
            _modules(imported, found)
    return found


def _as_text(report: Document) -> str:
    """Return the text report, for a mail reader or a preview that runs no script."""
    out = Console(file=(written := io.StringIO()), width=120, markup=False, emoji=False, force_terminal=False)
    for part in text.render(report):
        out.print(part)
    return written.getvalue()


def page(report: Document, sums: Sums) -> str:
    harms = sorted(sums.worst_by_harm.values(), key=lambda worst: -worst.seen)[:HARMS]
    worst = [harm.records() for harm in harms]
    pictured = [records[0] for records in worst] or sums.worst_streams.records()
    data = {
        "report": report,
        "pictured": [explained(each, sums.budgets_of(each.model)) for each in pictured[:PICTURES]],
        "worst": [replace(each, timeline=None) for records in worst for each in records],
        "answer": answer(report),
        "warnings": list(notes.warnings(report)),
        "left_out": list(notes.left_out(report)),
        "changes": changes.tables(report),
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
