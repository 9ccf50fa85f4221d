"""`tokengap rules` prints the alerts."""

from typing import TextIO

import click

from tokengap.export.monitoring import rule_files, thresholds
from tokengap.export.monitoring.alerts import needed_metrics

FORMATS = {"prometheus": rule_files.for_prometheus, "grafana": rule_files.for_grafana}


@click.command()
@click.option(
    "--format",
    "form",
    type=click.Choice(list(FORMATS)),
    default="prometheus",
    show_default=True,
    help="The program that evaluates the alerts.",
)
@click.option(
    "--essential", is_flag=True, default=None, help="Print only a small set of alerts to start with."
)
@click.option("--selector", metavar="MATCHERS", help='The scrape targets to watch, such as job="edge".')
@click.option("--runbook-url", metavar="URL", help="Where people who are paged can read the runbook.")
@click.option(
    "--datasource-uid",
    "grafana_datasource_uid",
    metavar="UID",
    help="The data source that Grafana's alerts query.",
)
@click.option(
    "--thresholds",
    "file",
    type=click.File(encoding="utf-8-sig"),
    help="A TOML file with the thresholds to change.",
)
@click.option("--print-thresholds", is_flag=True, help="Print the default thresholds, with comments.")
@click.option("--print-metrics", is_flag=True, help="Print the names of the metrics that the alerts need.")
def command(
    form: str, file: TextIO | None, print_thresholds: bool, print_metrics: bool, **flags: object
) -> None:
    """Print the alerts, as Prometheus rules or for Grafana.

    The alerts read each model's budgets from the proxy's metrics, so a change of budget needs no new rules.
    By default they watch every job with "tokengap" in its name.

    \b
    Examples:
      tokengap rules --essential > /etc/prometheus/tokengap.yml
      tokengap rules --format grafana --datasource-uid UID > /etc/grafana/provisioning/alerting/tokengap.yml
    """
    changes = {name: value for name, value in flags.items() if value is not None}
    try:
        limits = thresholds.load(file.read() if file else "", **changes)
    except UnicodeDecodeError:
        raise click.UsageError("the --thresholds file is not UTF-8; save it as UTF-8") from None
    except ValueError as error:
        raise click.UsageError(f"bad thresholds: {error}; see --print-thresholds for valid ones") from None
    if print_metrics:
        click.echo("\n".join(needed_metrics(limits)))
    else:
        click.echo(thresholds.DEFAULTS if print_thresholds else FORMATS[form](limits), nl=False)
