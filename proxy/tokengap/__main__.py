import os
import signal
import sys
from importlib import import_module

# aiohttp would load the system's certificates twice, and C++'s library for a few lists. That takes 4 MB.
_FOR_A_LEAN_AIOHTTP = {"SSL_CERT_FILE": os.devnull, "FROZENLIST_NO_EXTENSIONS": "1"}


def _import_aiohttp() -> None:
    given = {name: os.environ[name] for name in _FOR_A_LEAN_AIOHTTP if name in os.environ}
    os.environ.update(_FOR_A_LEAN_AIOHTTP)
    import_module("aiohttp")
    for name in _FOR_A_LEAN_AIOHTTP:
        del os.environ[name]
    os.environ.update(given)


def main() -> None:
    if sys.argv[1:2] == ["serve"]:  # a SIGHUP during the slow imports must wait, and not kill
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        _import_aiohttp()
    from tokengap import cli

    cli.main(prog_name="tokengap")


if __name__ == "__main__":
    main()
