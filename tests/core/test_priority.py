import pytest

from tokengap.core.priority import LoopPriority


@pytest.mark.parametrize(
    ("process_share", "streams_share", "falls"),
    [
        pytest.param(0.98, 0.49, True, id="streams fill the core"),
        pytest.param(0.7, 0.5, False, id="the core has room"),
        pytest.param(1.0, 0.1, False, id="requests or TLS fill it"),
        pytest.param(0.5, 0.3, False, id="another process takes half"),
    ],
)
def test_the_loop_gives_way_once_and_only_to_streams_that_fill_a_core(process_share, streams_share, falls):
    priority = LoopPriority(100.0, 7.0, 3.0)
    answers = [priority.must_fall(100 + s, 7 + s * process_share, 3 + s * streams_share) for s in (0.5, 1, 2)]
    assert answers == [False, falls, False]
