"""Add the options that say by which budgets a log is judged. A log does not hold the proxy's settings."""

import os
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import click

from tokengap.config.load import SettingsError, load
from tokengap.config.settings import SETTINGS
from tokengap.model.budgets import BUDGET_NAMES

# The stalls in a log were found when it was written.
_FLAGS = [SETTINGS[name] for name in BUDGET_NAMES if name != "stall_threshold"]


def budget_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --config and a flag for each budget, and give the command `budgets_of(model)` for them."""

    @wraps(command)
    def with_budgets(config: str | None, **others: Any) -> None:
        flags = {setting.name: others.pop(setting.name) for setting in _FLAGS}
        try:
            # The file may come from another machine, so the proxy's other settings need not hold here.
            settings = load(flags, os.environ, config, only=(*BUDGET_NAMES, "models"))
        except SettingsError as error:
            raise click.UsageError("\n".join(error.mistakes)) from None
        command(budgets_of=lru_cache(1024)(settings.budgets_of), **others)

    for setting in reversed(_FLAGS):
        help = f"{setting.help}  [default: {setting.default}]" if setting.default else setting.help
        click.option(setting.flag, metavar=setting.metavar, help=help)(with_budgets)
    help = "Take the budgets, also each model's own, from the proxy's settings file."
    return click.option("--config", metavar="FILE.toml", help=help)(with_budgets)
