"""`tokengap demo`."""

import logging
import sys

import click
import uvloop

from tokengap.cli.serve import prepare
from tokengap.config import values
from tokengap.config.settings import SETTINGS
from tokengap.supervisor import listen
from tokengap.tools.demo.run import Demo
from tokengap.tools.terminal.output import json_option


@click.command()
@click.option(
    "--duration", metavar="DURATION", help="Stop after this long, such as 30s.  [default: until Ctrl-C]"
)
@click.option("--listen", "where", metavar="ADDRESS", default=SETTINGS["listen"].default, show_default=True)
@click.option(
    "--admin-listen", metavar="ADDRESS", default=SETTINGS["admin_listen"].default, show_default=True
)
@json_option
def command(duration: str | None, where: str, admin_listen: str, as_json: bool) -> None:
    """See the proxy name the cause of faults that are injected on purpose.

    It runs a simulated LLM server, the real proxy and steady traffic. It injects a model stall, an
    upstream buffer, a frozen worker and a stuck client in turn, and prints the proxy's verdict on each.
    """
    try:
        seconds = duration and values.positive_duration(
            duration + "s" if duration[-1].isdigit() else duration
        )
    except ValueError as error:
        raise click.UsageError(f'--duration "{duration}" {error}') from None
    simulator = listen.bind(values.address("127.0.0.1:0"))
    upstream = f"127.0.0.1:{simulator.getsockname()[1]}"
    flags = {"upstream": upstream, "listen": where, "admin_listen": admin_listen, "drain_timeout": "0s"}
    settings, ports = prepare(flags, {})
    logging.basicConfig(format="tokengap: %(message)s")

    async def run() -> int:
        return await Demo(settings, ports, as_json=as_json).run(simulator, seconds or None)

    sys.exit(uvloop.run(run()))
