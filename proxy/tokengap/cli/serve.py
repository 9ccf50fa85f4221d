"""`tokengap serve` checks every setting, binds the ports, and runs the supervisor."""

import logging
import os
import sys
from collections.abc import Mapping
from typing import Any
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import click
import uvloop

from tokengap.config.load import SettingsError, load
from tokengap.config.settings import SETTINGS, Setting, Settings
from tokengap.core.choice import which_core
from tokengap.export.log import StderrHandler
from tokengap.supervisor import listen
from tokengap.supervisor.handover import Predecessor
from tokengap.supervisor.listen import Ports
from tokengap.supervisor.process import Supervisor

logger = logging.getLogger("tokengap")


def _option(setting: Setting) -> click.Option:
    """Declare a flag. Its value stays text here, so that `load` can report all the mistakes together."""
    if not setting.metavar:
        return click.Option([f"{setting.flag}/--no-{setting.flag[2:]}"], default=None, help=setting.help)
    shown = f"  [default: {setting.default.replace(',', ', ')}]" if setting.default else ""
    help = setting.help + " Repeatable." * setting.repeatable + shown
    return click.Option([setting.flag], metavar=setting.metavar, multiple=True, help=help)


def _last_of_each(flags: dict[str, Any]) -> dict[str, Any]:
    for name, given in flags.items():
        if isinstance(given, tuple) and not (name in SETTINGS and SETTINGS[name].repeatable):
            if len(given) > 1:
                flag = "--" + name.replace("_", "-")
                logger.warning("%s is given %d times, and only the last is used", flag, len(given))
            flags[name] = given[-1] if given else None
    return flags


def _warn_of_forward_proxy(settings: Settings, environ: Mapping[str, str]) -> None:
    """Warn that HTTP_PROXY and the like are ignored. Obeying them could reroute a working set-up."""
    host = settings.upstream.address.host
    local = not host or host in ("localhost", "::1") or host.startswith("127.")
    if not (local or settings.upstream_proxy or proxy_bypass_environment(host)):
        for name in environ:
            if name.lower() in ("http_proxy", "https_proxy", "all_proxy") and environ[name]:
                logger.warning(
                    "%s is set, but upstream is reached directly; to use that proxy, set --upstream-proxy",
                    name,
                )


def prepare(
    flags: dict[str, Any], environ: Mapping[str, str], config: str | None = None
) -> tuple[Settings, Ports]:
    """Return the settings and their two listening sockets. If there are mistakes, list them and exit."""
    mistakes: list[str] = []
    try:
        settings = load(flags, environ, config)
        sound = vars(settings)
    except SettingsError as error:
        mistakes, sound = error.mistakes, error.partial
    try:
        which_core(sound.get("core", "auto"))
    except ValueError as error:
        mistakes.append(str(error))
    predecessor = Predecessor(sound["listen"]) if sound.get("take_over") and "listen" in sound else None
    inherited, bound = predecessor.sockets if predecessor else {}, {}
    for name in ("listen", "admin_listen"):
        # If the two addresses are equal, `load` has already reported that.
        if name in sound and not (mistakes and name == "admin_listen" and sound[name] == sound.get("listen")):
            try:
                bound[name] = inherited.get(str(sound[name])) or listen.bind(
                    sound[name], taking_over=bool(predecessor)
                )
            except ValueError as error:
                mistakes.append(f'{SETTINGS[name].flag} "{sound[name]}" {error}')
    if mistakes:
        for name in bound:
            if str(sound[name]) not in inherited:
                listen.unlink(sound[name])
        click.echo("tokengap cannot start:\n" + "\n".join(f"  {mistake}" for mistake in mistakes), err=True)
        sys.exit(2)
    for unused in {*inherited.values()} - {*bound.values()}:
        unused.close()
    return settings, Ports(
        settings, bound["listen"], bound["admin_listen"], predecessor if inherited else None
    )


@click.command(params=[_option(setting) for setting in SETTINGS.values()])
@click.option(
    "--config", metavar="FILE.toml", multiple=True, help="Read settings from this file, and again at SIGHUP."
)
def command(**flags: Any) -> None:
    """Run the proxy in front of an LLM server.

    Each setting is also an environment variable and a key in the config file: --stall-threshold is
    TOKENGAP_STALL_THRESHOLD and stall_threshold. A flag overrides a variable, which overrides the file.

    \b
    Example:
      tokengap serve --upstream localhost:8000 --log tokengap.jsonl
    """
    logging.basicConfig(format="%(message)s", handlers=[StderrHandler()])
    logger.setLevel(logging.INFO)
    flags = _last_of_each(flags)
    config = flags.pop("config")
    settings, ports = prepare(flags, os.environ, config)
    _warn_of_forward_proxy(settings, os.environ)
    sys.exit(uvloop.run(Supervisor(settings, ports, lambda: load(flags, os.environ, config)).run()))
