"""How each kind of panel looks, in Grafana's JSON. What the panels show is in dashboard.py."""

from collections.abc import Iterable, Sequence
from itertools import count
from string import ascii_uppercase
from typing import Any, NamedTuple

Json = dict[str, Any]

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24
_CAUSES = {"model": "orange", "upstream_buffer": "blue", "proxy": "red", "client": "purple"}
_COLOURS = {  # of the series that a legend stands for
    "{{cause}}": _CAUSES,
    "{{verdict}}": {"smooth": "green"} | _CAUSES,
    "{{result}}": {"failed": "red", "refused": "purple", "buffered": "blue", "stalled": "orange"}
    | {"abandoned": "dark-red", "slow_start": "yellow", "good": "green"},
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


class Row(NamedTuple):
    title: str
    panels: Iterable[Json]
    collapsed: bool = False  # Grafana sends no query until it is opened


def _panel(
    kind: str,
    title: str,
    about: About,
    queries: Iterable[Json],
    *,
    width: int,
    height: int = 8,
    options: Json,
    defaults: Json,
    overrides: Sequence[Json] = (),
) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": about.markdown(),
        "gridPos": {"w": width, "h": height},
        "datasource": DATASOURCE,
        "targets": [{"refId": ref} | query for ref, query in zip(ascii_uppercase, queries, strict=False)],
        "options": options,
        "fieldConfig": {"defaults": defaults, "overrides": overrides},
    }


def _query(legend: str, expression: str, *, instant: bool = False, **more: object) -> Json:
    return {"expr": expression, "legendFormat": legend, "instant": instant, "range": not instant, **more}


def _override(name: str, properties: Json) -> Json:
    # byNames, because the published schema admits only objects as a matcher's options.
    return {
        "matcher": {"id": "byNames", "options": {"mode": "include", "names": [name]}},
        "properties": [{"id": key, "value": value} for key, value in properties.items()],
    }


def _styles(line: Line) -> list[Json]:
    dashes = {"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}} if line.dashed else {}
    colours = {line.legend: line.colour} if line.colour else _COLOURS.get(line.legend, {})
    return [
        _override(name, {"color": {"mode": "fixed", "fixedColor": colour}} | dashes)
        for name, colour in colours.items()
    ]


def graph(
    title: str, about: About, unit: str, lines: Sequence[Line], *, width: int = 8, stacked: bool = False
) -> Json:
    custom = {"stacking": {"mode": "normal"}, "fillOpacity": 50} if stacked else {}
    return _panel(
        "timeseries",
        title,
        about,
        (_query(line.legend, line.expression, exemplar=line.exemplars) for line in lines),
        width=width,
        options={
            "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []},
            "tooltip": {"mode": "multi", "sort": "desc"},
        },
        defaults={"unit": unit, "min": 0, "color": {"mode": "palette-classic"}, "custom": custom},
        overrides=[style for line in lines for style in _styles(line)],
    )


def figure(
    title: str, about: About, unit: str, expression: str, *, red_from: float | None = None, width: int = 3
) -> Json:
    """One number, as it is now."""
    steps = [(0, "text")] if red_from is None else [(0, "green"), (red_from, "red")]
    return _panel(
        "stat",
        title,
        about,
        [_query(title, expression, instant=True)],
        width=width,
        height=4,
        options={
            "reduceOptions": {"calcs": ["lastNotNull"]},
            "graphMode": "none",
            "colorMode": "value",
            "justifyMode": "auto",
            "orientation": "auto",
            "textMode": "auto",
            "wideLayout": True,
            "showPercentChange": False,
            "percentChangeColorMode": "standard",
        },
        defaults={
            "unit": unit,
            "noValue": "no traffic",
            "thresholds": {"mode": "absolute", "steps": [{"value": v, "color": c} for v, c in steps]},
        },
    )


def buckets(title: str, about: About, expression: str, *, width: int) -> Json:
    colours = {"mode": "scheme", "scheme": "Oranges", "fill": "dark-orange", "steps": 64, "exponent": 0.5}
    return _panel(
        "heatmap",
        title,
        about,
        [_query("{{le}}", expression, format="heatmap")],
        width=width,
        options={
            "calculate": False,
            "color": colours | {"reverse": False},
            "yAxis": {"unit": "s"},
            "filterValues": {"le": 1e-9},
            "showValue": "auto",
            "legend": {"show": True},
            "tooltip": {"mode": "single"},
            "exemplars": {"color": "magenta"},
        },
        defaults={},
    )


def table(title: str, about: About, columns: dict[str, str]) -> Json:
    """A row for each set of labels, which the columns must share. The first sorts them, lowest first."""
    names = {f"Value #{ref}": column for ref, column in zip(ascii_uppercase, columns, strict=False)}
    return _panel(
        "table",
        title,
        about,
        (_query(*column, instant=True, format="table") for column in columns.items()),
        width=GRID_WIDTH,
        options={"frameIndex": 0, "showHeader": True, "sortBy": [{"displayName": next(iter(columns))}]},
        defaults={"unit": "locale"},
    ) | {
        "transformations": [
            {"id": "merge", "options": {}},
            {"id": "organize", "options": {"excludeByName": {"Time": True}, "renameByName": names}},
        ]
    }


def variable(name: str, label: str, query: str) -> Json:
    return {
        "type": "query",
        "name": name,
        "label": label,
        "datasource": DATASOURCE,
        "query": query,
        "refresh": 2,  # when the time range changes
        "sort": 1,  # alphabetically
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }


def laid_out(rows: Iterable[Row]) -> list[Json]:
    """Give the panels their ids and places. Those of each row fill whole lines of the grid."""
    placed: list[Json] = []
    ids, y = count(1), 0
    for row in rows:
        inside: list[Json] = []
        heading = {"type": "row", "title": row.title, "collapsed": row.collapsed, "panels": inside}
        placed.append(heading | {"id": next(ids), "gridPos": {"w": GRID_WIDTH, "h": 1, "x": 0, "y": y}})
        x, y = 0, y + 1
        for panel in row.panels:
            size = panel["gridPos"]
            place = {"id": next(ids), "gridPos": size | {"x": x, "y": y}}
            (inside if row.collapsed else placed).append(panel | place)
            x += size["w"]
            if x >= GRID_WIDTH:
                x, y = 0, y + size["h"]
    return placed
