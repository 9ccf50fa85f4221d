"""How each kind of panel looks. What the panels show is in dashboard.py."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import (
    DynamicConfigValue,
    FieldColorModeId,
    MatcherConfig,
    Threshold,
    ThresholdsMode,
)
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
CAUSE_COLOURS = {
    "smooth": "green",
    "model": "orange",
    "upstream_buffer": "blue",
    "proxy": "red",
    "client": "purple",
}


class About(NamedTuple):
    """A panel's description. `note` says how to read it."""

    unit: str
    statistic: str
    point: str
    note: str

    def markdown(self) -> str:
        return (
            f"{self.note}\n\n- **Unit:** {self.unit}\n- **Statistic:** {self.statistic}\n"
            f"- **Measured:** {self.point}"
        )


class Line(NamedTuple):
    legend: str
    expression: str
    colour: str | None = None
    dashed: bool = False
    exemplars: bool = False


def _query(ref_id: str, legend: str, expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(ref_id).datasource(DATASOURCE).expr(expression).legend_format(legend)


def _style(panel: timeseries.Panel, name: str, colour: str, *, dashed: bool = False) -> None:
    # byNames, because the published schema admits only objects as a matcher's options.
    matcher = MatcherConfig(id_val="byNames", options={"mode": "include", "names": [name]})
    properties = [DynamicConfigValue(id_val="color", value={"mode": "fixed", "fixedColor": colour})]
    if dashed:
        properties.append(
            DynamicConfigValue(id_val="custom.lineStyle", value={"fill": "dash", "dash": [10, 10]})
        )
    panel.with_override(matcher, properties)


def graph(
    title: str, about: About, unit: str, lines: Sequence[Line], *, width: int = 8, stacked: bool = False
) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(about.markdown())
        .datasource(DATASOURCE)
        .span(width)
        .height(8)
        .unit(unit)
        .min(0)
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
        .legend(legend.placement(options.LegendPlacement.BOTTOM))
        .tooltip(tooltip.sort(options.SortOrder.DESCENDING))
    )
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(50)
    for ref_id, line in zip(ascii_uppercase, lines, strict=False):
        panel.with_target(_query(ref_id, line.legend, line.expression).range().exemplar(line.exemplars))
        if line.colour:
            _style(panel, line.legend, line.colour, dashed=line.dashed)
        if line.legend in ("{{cause}}", "{{verdict}}"):
            for cause, colour in CAUSE_COLOURS.items():
                _style(panel, cause, colour)
    return panel


def figure(title: str, about: About, unit: str, expression: str, *, red_from: float | None) -> stat.Panel:
    """One number, as it is now."""
    steps = [Threshold(value=0, color="text")]
    if red_from is not None:
        steps = [Threshold(value=0, color="green"), Threshold(value=red_from, color="red")]
    return (
        stat.Panel()
        .title(title)
        .description(about.markdown())
        .datasource(DATASOURCE)
        .span(3)
        .height(4)
        .unit(unit)
        .no_value("no traffic")
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
        .with_target(_query("A", title, expression).instant())
    )


def buckets(title: str, about: About, expression: str, *, width: int) -> heatmap.Panel:
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(64)
    return (
        heatmap.Panel()
        .title(title)
        .description(about.markdown())
        .datasource(DATASOURCE)
        .span(width)
        .height(8)
        .calculate(False)
        .color(colours.fill("dark-orange").exponent(0.5))
        .y_axis(heatmap.YAxisConfig().unit("s"))
        .with_target(_query("A", "{{le}}", expression).range().format(PromQueryFormat.HEATMAP))
    )
