import pytest
from click.testing import CliRunner

from tokengap.cli import main


@pytest.fixture
def tokengap():
    """Run a command in this process, and expect an exit code. `words` is its output without the wrapping."""

    def run(*args, code=0, **options):
        done = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False, **options)
        assert done.exit_code == code, done.output
        assert "\x1b" not in done.output
        done.words = " ".join(done.stdout.split())
        return done

    return run
