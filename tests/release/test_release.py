"""Today's product offers all that 0.1.0 did. A failure here is a break for users: fix the product."""

import pytest

from tests.release import facts, offers
from tests.release.product import HERE


@pytest.fixture(scope="module")
def proxy():
    with offers.scene() as proxy:
        yield proxy


@pytest.mark.parametrize("subject", offers.SUBJECTS)
def test_nothing_recorded_is_gone(subject, proxy):
    recorded = (HERE / "contract" / f"{subject.__name__}.txt").read_text().splitlines()
    gone = facts.missing(recorded, set(subject(proxy)))
    assert not gone, "0.1.0 offered these:\n" + "\n".join(gone)
