"""`tokengap probe` finds the hop that buffers."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import click
from rich.text import Text

from tokengap.config import values
from tokengap.fetch import apis
from tokengap.fetch.client import Client
from tokengap.model import canary
from tokengap.path.hop import HopState
from tokengap.tools.probe import document, drawing, options, rounds
from tokengap.tools.probe.notes import ProbeResult, conclude, notes
from tokengap.tools.terminal import admin_client, output

Value = TypeVar("Value")
_INTERRUPTED = 130  # click would exit with 1, which means buffering


@click.command(short_help="Find the hop that buffers a stream.", context_settings={"show_default": True})
@click.argument("urls", metavar="URL [URL...]", nargs=-1, required=True)
@click.option(
    "--api",
    type=click.Choice(list(apis.APIS)),
    metavar="NAME",
    help=f"One of {', '.join(apis.APIS)}. By default the URL's path decides, or else it is chat.",
)
@click.option("--model", metavar="NAME", help="The model to ask. By default the first one that a hop lists.")
@click.option("--header", "-H", multiple=True, metavar="'NAME: VALUE'", help="Send this header. Repeatable.")
@click.option(
    "--api-key-env", metavar="VARIABLE", help="Send the key in this environment variable to every URL."
)
@click.option("--body", metavar="JSON|@FILE", help="Send this request in place of the built-in one.")
@click.option("--tokens", default="100", metavar="N", help="Ask for an answer of this many tokens.")
@click.option(
    "--runs", metavar="N", help="Requests to each URL. By default 2, or up to 4 if the results differ."
)
@click.option(
    "--admin", metavar="URL", help="The admin port of a tokengap on the path, to measure each side of it."
)
@admin_client.token_option
@click.option(
    "--canary-token",
    metavar="TOKEN",
    help="Do not use the model: ask the tokengap that has this --canary-token for a test stream.",
)
@click.option("--stall-threshold", default="150ms", metavar="DURATION", help="A longer gap is a stall.")
@click.option("--timeout", default="60s", metavar="DURATION", help="Time limit for each request.")
@click.option("--ca-file", metavar="FILE", help="Trust these PEM certificates in place of the system's.")
@click.option("--insecure", "-k", is_flag=True, help="Do not verify certificates.")
@output.json_option
def command(as_json: bool, **typed: Any) -> None:
    """Stream a request through each URL, and name the first hop that buffers it.

    A hop is anything between the client and the model server, such as a gateway or an ingress. List the model
    server's URL first, and the public URL last. Each is a base URL, or an API's full URL. Nothing needs to be
    deployed, and the model generates a short answer for each request.

    \b
    Exit status:
      0  no buffering (a model stall is reported, but is not buffering)
      1  buffering
      2  could not tell

    \b
    Examples:
      tokengap probe http://gpu-1:8000 http://gateway:4000 https://llm.example.com
      tokengap probe https://llm.example.com --api-key-env LLM_KEY --admin http://localhost:9470
    """
    checked = _plan(typed)
    try:
        with _progress() as progress:
            model, hops = asyncio.run(rounds.probe(checked, progress))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except admin_client.AdminError as error:
        if as_json:
            output.print_json(
                document.document(
                    None, [], ProbeResult(HopState.UNKNOWN, f"could not tell: {error.message}"), []
                )
            )
        raise
    conclusion = conclude(hops)
    remarks = list(notes(hops, conclusion, admin=bool(checked.admin)))
    if as_json:
        output.print_json(document.document(model, hops, conclusion, remarks))
    else:
        drawing.draw(output.console(), model, hops, conclusion, remarks)
    sys.exit(document.EXIT_CODES[conclusion.state])


def _plan(typed: dict[str, Any]) -> rounds.Plan:
    """Check the options, and report every mistake together."""
    mistakes = []

    def check(name: str, parse: Callable[[Any], Value], value: object) -> Value | None:
        try:
            return None if value is None else parse(value)
        except ValueError as error:
            mistakes.append(f"{name} {error}")
            return None

    def option(name: str, parse: Callable[[Any], Any]) -> Any:
        return check("--" + name.replace("_", "-"), parse, typed[name])

    parse_url = partial(apis.target, api_name=typed["api"])
    targets = [check(f"URL {number}", parse_url, url) for number, url in enumerate(typed["urls"], 1)]
    headers = [
        check(f"--header {number}", values.header, each) for number, each in enumerate(typed["header"], 1)
    ]
    if token := option("canary_token", values.token):
        headers.append((canary.HEADER, token))
        if typed["admin"]:
            mistakes.append("a canary leaves no record for --admin to compare; give only one of the two")
    elif typed["body"] is None and any(target and target.api is apis.RAW for target in targets):
        mistakes.append("the probe has no request of its own for this API; give one with --body")
    option("admin", values.upstream)
    tls = partial(options.tls, verify=not typed["insecure"])
    checked = rounds.Plan(
        targets=[target for target in targets if target],
        model=option("model", options.one_line),
        tokens=option("tokens", values.whole_number(1, 100_000)),
        runs=option("runs", values.whole_number(1, 100)),
        stall_seconds=option("stall_threshold", values.positive_duration),
        client=Client(
            option("timeout", values.positive_duration),
            option("ca_file", tls) or tls(None),
            option("api_key_env", options.key),
            tuple(header for header in headers if header),
        ),
        canary=bool(token),
        admin=typed["admin"] and admin_client.Admin(typed["admin"], option("admin_token", options.one_line)),
        body=option("body", options.body),
    )
    if mistakes:
        raise click.UsageError("\n".join(mistakes))
    return checked


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    console = output.console(stderr=True)
    if not console.is_terminal:
        yield lambda step: click.echo(f"tokengap: {output.safe(step)}", err=True)
        return
    with console.status("", refresh_per_second=4) as status:
        yield lambda step: status.update(Text(output.safe(step)))
