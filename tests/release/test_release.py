"""Today's product offers all that 0.1.0 did. A failure here is a break for users: fix the product."""

import pytest

from tests.release import offers, traffic
from tests.release.product import HERE


@pytest.fixture(scope="module")
def scene():
    with traffic.scene() as scene:
        yield scene


@pytest.mark.parametrize("subject", offers.SUBJECTS)
def test_nothing_recorded_is_gone(subject, scene):
    gone = set((HERE / "contract" / f"{subject.__name__}.txt").read_text().splitlines())
    assert gone
    gone -= set(subject(scene))
    if gone:  # a busy machine can spoil a paced stream once, but what was removed never comes back
        with traffic.scene() as again:
            gone -= set(subject(again))
    assert not gone, "0.1.0 offered these:\n" + "\n".join(sorted(gone))
