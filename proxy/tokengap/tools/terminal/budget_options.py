"""Add the options that say by which budgets a log is judged. A log does not hold the proxy's settings."""

import os
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import click

from tokengap.config.load import SettingsError, load
from tokengap.config.settings import SETTINGS
from tokengap.model.budgets import BUDGET_NAMES
from tokengap.tools.terminal.output import safe

# The stall threshold has no flag, because the stalls in a log were found when it was written.
_FLAGS = [SETTINGS[name] for name in BUDGET_NAMES if name != "stall_threshold"]


def budget_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --config and a flag for each budget, and give the command `budgets_of(model)` for them."""

    @wraps(command)
    def with_budgets(configs: tuple[str, ...], **others: Any) -> None:
        *ignored, config = configs or (None,)
        if ignored := [each for each in ignored if each != config]:
            unused = (
                f"only the last --config is read, which is {config}. Not read: {', '.join(map(str, ignored))}"
            )
            click.echo(f"tokengap: {safe(unused)}", err=True)
        flags = {setting.name: others.pop(setting.name) for setting in _FLAGS}
        try:
            # The file may come from another machine, so the proxy's other settings are not checked.
            settings = load(flags, os.environ, config, only=(*BUDGET_NAMES, "models"))
        except SettingsError as error:
            raise click.UsageError("\n".join(error.mistakes)) from None
        command(budgets_of=lru_cache(1024)(settings.budgets_of), **others)

    for setting in reversed(_FLAGS):
        help = f"{setting.help}  [default: {setting.default}]" if setting.default else setting.help
        click.option(setting.flag, metavar=setting.metavar, help=help)(with_budgets)
    help = "Read the budgets, also those of each model, from the proxy's settings file."
    return click.option("--config", "configs", multiple=True, metavar="FILE.toml", help=help)(with_budgets)
