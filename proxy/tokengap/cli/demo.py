"""`tokengap demo` shows the proxy at work on injected faults."""

import logging
import sys

import click
import uvloop

from tokengap.cli.serve import prepare
from tokengap.config import values
from tokengap.config.settings import SETTINGS
from tokengap.supervisor import listen
from tokengap.tools.demo.run import Demo, proxy_flags
from tokengap.tools.terminal.output import json_option


@click.command(context_settings={"show_default": True})
@click.option(
    "--duration", metavar="DURATION", help="Stop after this long, such as 30s.  [default: until Ctrl-C]"
)
@click.option(
    "--listen", "where", metavar="ADDRESS", default=SETTINGS["listen"].default, help="The proxy's address."
)
@click.option(
    "--admin-listen",
    metavar="ADDRESS",
    default=SETTINGS["admin_listen"].default,
    help="The address of the page and the metrics.",
)
@click.option("--log", metavar="PATH", help="Append the proxy's log here, for `tokengap report`.")
@json_option
def command(duration: str | None, where: str, admin_listen: str, log: str | None, as_json: bool) -> None:
    """See the proxy name the cause of faults that are injected on purpose.

    It runs a simulated LLM server, the real proxy and steady traffic. It injects a model stall, an
    upstream buffer, a frozen worker and a client that stops reading, and prints whom the proxy blames.
    Then come an agent's run, an ingress that buffers, a long prompt, a slow team and rising load.
    """
    try:
        seconds = duration and values.positive_duration(
            duration + "s" if duration[-1].isdigit() else duration
        )
    except ValueError as error:
        raise click.UsageError(f'--duration "{duration}" {error}') from None
    simulator, ingress = (listen.bind(values.address("127.0.0.1:0")) for _ in range(2))
    flags = {"listen": where, "admin_listen": admin_listen, "log": log}
    settings, ports = prepare(flags | proxy_flags(simulator, ingress), {})
    logging.basicConfig(format="tokengap: %(message)s")
    logging.getLogger("tokengap.canary").disabled = True  # the demo prints the canary's results itself
    sys.exit(uvloop.run(Demo(settings, ports, as_json=as_json).run(simulator, ingress, seconds or None)))
