"""`tokengap simulate` runs the simulated LLM server alone."""

from typing import Any

import click
import uvloop
from aiohttp import web

from tokengap.config import values
from tokengap.supervisor import listen
from tokengap.tools.simulator.scenario import KNOBS, Scenario
from tokengap.tools.simulator.server import make_app


def _option(name: str) -> click.Option:
    knob, flag = KNOBS[name], "--" + name.replace("_", "-")
    if knob["parse"] is values.switch:
        return click.Option([flag], is_flag=True, help=knob["help"])
    metavar = "DURATION" if knob["parse"] is values.duration else "N" if knob["default"] else "NAME"
    return click.Option([flag], default=knob["default"], metavar=metavar, help=knob["help"])


@click.command(params=[_option(name) for name in KNOBS], context_settings={"show_default": True})
@click.option("--listen", "where", default="127.0.0.1:8471", metavar="ADDRESS", help="Where to listen.")
def command(where: str, **knobs: Any) -> None:
    """Run a simulated LLM server that makes the faults that you ask for.

    It speaks OpenAI chat, Anthropic Messages and Ollama chat. The options set every answer's defaults.
    A request overrides them in its query string, or in an X-Simulate header of the same form.

    \b
    Example:
      curl -N 'localhost:8471/v1/chat/completions?stall=2s&stall_at=10' -d '{"stream": true}'
    """
    try:
        defaults = Scenario().updated({name.replace("_", "-"): value for name, value in knobs.items()})
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    try:
        address = values.address(where)
        sock = listen.bind(address)
    except ValueError as error:
        raise click.UsageError(f'--listen "{where}" {error}') from None
    click.echo(f"tokengap: simulating an LLM server at {listen.bound_address(address, sock).url()}", err=True)
    web.run_app(
        make_app(defaults),
        sock=sock,
        backlog=listen.BACKLOG,
        print=None,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.1,
        loop=uvloop.new_event_loop(),
    )
    listen.unlink(address)
