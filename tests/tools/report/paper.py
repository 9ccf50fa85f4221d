"""Print a report to PDF, and compare the paper with the screen."""

import re
import subprocess
from itertools import combinations

from tests.support.processes import need

RIGHT_EDGE = 595.3 - 28  # of A4 inside its margin, in points
OVERLAP = 4  # points in both directions; the boxes of two lines may touch
_WORD = re.compile(r'<word xMin="(.*?)" yMin="(.*?)" xMax="(.*?)" yMax="(.*?)">(.*?)</word>')
_TEXTS = "h1, h2, th, td, .finding strong, .advised, .remark, .what, .canvas .label, footer p"


def _letters(text):
    """A line may break anywhere, and pdftotext may drop a hyphen there."""
    return re.sub(r"[\s-]", "", text)


def _pdftotext(pdf, option):
    done = subprocess.run([need("pdftotext"), option, pdf, "-"], capture_output=True, text=True, check=True)
    return done.stdout


def _overlap(first, second):
    across = min(first[2], second[2]) - max(first[0], second[0])
    down = min(first[3], second[3]) - max(first[1], second[1])
    return min(across, down) > OVERLAP and first[4] != second[4]  # a label with an outline is drawn twice


def assert_prints_whole(page, folder):
    """Return the text on the paper, without its spaces and hyphens."""
    page.wait_for_selector(".canvas svg")
    # The facts of a request are hidden on the screen too. Anything else counts, also if it is folded.
    on_screen = page.eval_on_selector_all(
        _TEXTS, "all => all.filter(e => !e.closest('article .pair.even')).map(e => e.textContent)"
    )
    page.evaluate(
        """addEventListener("beforeprint", () => {
            window.printedPlots = [...document.querySelectorAll(".plot:not([hidden]) .canvas")]
                .map((canvas) => [...canvas.querySelectorAll(".time")].map((label) => label.textContent));
        })"""
    )
    page.pdf(path=(pdf := folder / "report.pdf"), format="A4")
    printed = _letters(_pdftotext(pdf, "-raw"))
    axes = ["".join(labels) for labels in page.evaluate("printedPlots")]
    assert axes
    lost = [text for text in on_screen + axes if _letters(text) not in printed]
    assert not lost, lost

    for sheet in _pdftotext(pdf, "-bbox").split("<page ")[1:]:
        words = [(*map(float, box), word) for *box, word in _WORD.findall(sheet)]
        outside = [word for word in words if word[2] > RIGHT_EDGE]
        assert not outside, outside
        overprinted = [pair for pair in combinations(words, 2) if _overlap(*pair)]
        assert not overprinted, overprinted
    return printed
