"""Which core runs, and what is said about it."""

import pytest

from tests.support.processes import Proxy, missing, run
from tokengap.core.choice import WHY_NOT_NATIVE


@pytest.fixture
def not_built(tmp_path):
    """An environment in which the compiled core cannot be imported."""
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['tokengap.core._pump'] = None")
    return {"PYTHONPATH": str(tmp_path)}


@pytest.mark.parametrize(("setting", "core"), [("auto", "native"), ("python", "python")])
def test_the_core_is_named_at_start_and_in_build_info(start, upstream, setting, core):
    if WHY_NOT_NATIVE:
        missing(WHY_NOT_NATIVE)
    proxy = start(Proxy, upstream.url, "--core", setting)
    assert proxy.stderr.count(f"the {core} core relays") == 1
    assert proxy.metric("build_info", core=core, stamps="kernel") == 1


def test_without_the_compiled_core_the_other_runs_and_says_why(start, upstream, not_built):
    proxy = start(Proxy, upstream.url, "--core", "auto", "--workers", 2, env=not_built)
    assert proxy.stderr.count("the python core relays streams: the compiled core") == 1
    assert proxy.metric("build_info", core="python") == 1


def test_insisting_on_a_core_that_was_not_built_is_refused(not_built):
    result = run(
        "serve", "--upstream", ":1", "--listen", 0, "--admin-listen", 0, "--core", "native", env=not_built
    )
    assert (result.returncode, "--core native: the compiled core" in result.stderr) == (2, True)
