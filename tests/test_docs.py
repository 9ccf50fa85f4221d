"""Every relative link in the Markdown files leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.support.processes import ROOT

FOLDERS = ("bench", "deploy", "docs", "grafana", "proxy", "tests")
PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))])


def prose(page: Path) -> str:
    """Leave out fenced code, where a comment looks like a heading."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page: Path) -> set[str]:
    """Name the headings as GitHub does. It numbers those that repeat."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    names = Counter(re.sub(r"\]\(.*?\)|[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)
    return {f"{name}-{n}" if n else name for name, times in names.items() for n in range(times)}


def broken_links(page: Path) -> list[str]:
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in anchors(target)):
            broken.append(link)
    return broken


def test_every_link_leads_somewhere():
    assert ROOT / "docs/architecture.md" in PAGES
    assert [f"{page.relative_to(ROOT)}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# Why `proxy` stalls?\n## Twice\n## Twice\n```sh\n# comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "# Top\n"
        "[a](#top) [`b`](other.md#why-proxy-stalls) [c](other.md#twice-1) [d](https://example.com/x#y)\n"
        "`[code](none.md)` [e](#bottom) [f](other.md#comment) ![g](none.png)\n"
    )
    assert broken_links(page) == ["#bottom", "other.md#comment", "none.png"]
