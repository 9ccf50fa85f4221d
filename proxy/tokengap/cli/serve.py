"""`tokengap serve`: check every setting, bind the ports, and run the supervisor."""

import logging
import os
import socket
import sys
from collections.abc import Mapping
from typing import Any

import click
import uvloop

from tokengap.config.load import SettingsError, load
from tokengap.config.settings import SETTINGS, Setting, Settings
from tokengap.export.log import StderrHandler
from tokengap.supervisor import listen
from tokengap.supervisor.process import Supervisor


def _option(setting: Setting) -> click.Option:
    """Values stay text here, so that `load` can report all the mistakes together."""
    if not setting.metavar:
        return click.Option([f"{setting.flag}/--no-{setting.flag[2:]}"], default=None, help=setting.help)
    shown = f"  [default: {setting.default.replace(',', ', ')}]" if setting.default else ""
    return click.Option(
        [setting.flag],
        metavar=setting.metavar,
        multiple=setting.repeatable,
        help=setting.help + " Repeatable." * setting.repeatable + shown,
    )


def prepare(
    flags: dict[str, Any], environ: Mapping[str, str], config: str | None = None
) -> tuple[Settings, list[socket.socket]]:
    """The settings and their two listening sockets. Exits with every mistake, if there is one."""
    mistakes: list[str] = []
    try:
        settings = load(flags, environ, config)
        sound = vars(settings)
    except SettingsError as error:
        mistakes, sound = error.mistakes, error.partial
    bound = {}
    for name in ("listen", "admin_listen"):
        # Two equal addresses have been reported as such.
        if name in sound and not (mistakes and name == "admin_listen" and sound[name] == sound.get("listen")):
            try:
                bound[name] = listen.bind(sound[name])
            except ValueError as error:
                mistakes.append(f'{SETTINGS[name].flag} "{sound[name]}" {error}')
    if mistakes:
        for name, sock in bound.items():
            listen.release(sound[name], sock)
        click.echo("tokengap cannot start:\n" + "\n".join(f"  {mistake}" for mistake in mistakes), err=True)
        sys.exit(2)
    return settings, list(bound.values())


@click.command(params=[_option(setting) for setting in SETTINGS.values()])
@click.option("--config", metavar="FILE.toml", help="Read settings from this file.")
def command(config: str | None, **flags: Any) -> None:
    """Run the proxy in front of an LLM server.

    Each setting is also a variable and a key in the config file: --stall-threshold is
    TOKENGAP_STALL_THRESHOLD and stall_threshold. A flag beats a variable, which beats the file.

    \b
    Example:
      tokengap serve --upstream localhost:8000 --log tokengap.jsonl
    """
    settings, sockets = prepare(flags, os.environ, config)
    logging.basicConfig(format="%(message)s", handlers=[StderrHandler()])
    logging.getLogger("tokengap").setLevel(logging.INFO)

    async def run() -> int:
        return await Supervisor(settings, *sockets).run()

    sys.exit(uvloop.run(run()))
