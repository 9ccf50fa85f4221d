"""Write each kind of panel as Grafana's JSON. What the panels show is in dashboard.py."""

from collections.abc import Iterable
from itertools import count
from string import ascii_uppercase
from typing import Any, NamedTuple

Json = dict[str, Any]

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24
_CAUSES = {"model": "orange", "upstream_buffer": "blue", "proxy": "red", "client": "purple"}
_COLOURS = {  # by a series' legend
    "{{cause}}": _CAUSES,
    "{{verdict}}": {"smooth": "green"} | _CAUSES,
    "{{result}}": {"failed": "red", "refused": "purple", "buffered": "blue", "stalled": "orange"}
    | {"abandoned": "dark-red", "slow_start": "yellow", "empty": "dark-purple", "slow": "dark-yellow"}
    | {"good": "green"},
}
_UNITS = {"seconds": "s", "bytes": "bytes", "requests per second": "reqps"}


class Panel:
    """A panel needs a `note`, which says how to read it, and a call of `measures`."""

    note: str

    def __init__(self, kind: str, title: str, unit: str, width: int, height: int = 8) -> None:
        self.kind, self.title, self.unit, self.width, self.height = kind, title, unit, width, height
        self.queries: list[Json] = []
        self.options: Json = {}
        self.defaults: Json = {}
        self.overrides: list[Json] = []
        self.extra: Json = {}

    def measures(self, statistic: str, point: str) -> None:
        self._facts = f"- **Unit:** {self.unit}\n- **Statistic:** {statistic}\n- **Measured:** {point}"

    def grafana_unit(self, of_plain_numbers: str) -> str:
        return "percentunit" if self.unit.startswith("percent") else _UNITS.get(self.unit, of_plain_numbers)

    def query(self, legend: str, expression: str, *, instant: bool = False, **more: object) -> None:
        query = {"refId": ascii_uppercase[len(self.queries)], "expr": expression, "legendFormat": legend}
        self.queries.append(query | {"instant": instant, "range": not instant} | more)

    def json(self, x: int, y: int) -> Json:
        return {
            "type": self.kind,
            "title": self.title,
            "description": f"{self.note}\n\n{self._facts}",
            "gridPos": {"w": self.width, "h": self.height, "x": x, "y": y},
            "datasource": DATASOURCE,
            "targets": self.queries,
            "options": self.options,
            "fieldConfig": {"defaults": self.defaults, "overrides": self.overrides},
        } | self.extra


class Graph(Panel):
    def __init__(self, title: str, unit: str, *, width: int = 8, stacked: bool = False) -> None:
        super().__init__("timeseries", title, unit, width)
        self.options = {
            "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []},
            "tooltip": {"mode": "multi", "sort": "desc"},
        }
        self.defaults = {"unit": self.grafana_unit("short"), "min": 0, "color": {"mode": "palette-classic"}}
        self.defaults["custom"] = {"stacking": {"mode": "normal"}, "fillOpacity": 50} if stacked else {}

    def line(
        self, legend: str, expression: str, colour: str = "", *, dashed: bool = False, exemplars: bool = False
    ) -> None:
        self.query(legend, expression, exemplar=exemplars)
        for name, fixed in ({legend: colour} if colour else _COLOURS.get(legend, {})).items():
            # byNames, because the published schema admits only objects as a matcher's options.
            matcher = {"id": "byNames", "options": {"mode": "include", "names": [name]}}
            properties: list[Json] = [{"id": "color", "value": {"mode": "fixed", "fixedColor": fixed}}]
            if dashed:
                properties.append({"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [10, 10]}})
            self.overrides.append({"matcher": matcher, "properties": properties})


class Stat(Panel):
    """It shows one number, as it is now."""

    def __init__(self, title: str, unit: str, *, red_from: float | None = None, width: int = 3) -> None:
        super().__init__("stat", title, unit, width, height=4)
        self.options = {
            "reduceOptions": {"calcs": ["lastNotNull"]},
            "graphMode": "none",
            "colorMode": "value",
            "justifyMode": "auto",
            "orientation": "auto",
            "textMode": "auto",
            "wideLayout": True,
            "showPercentChange": False,
            "percentChangeColorMode": "standard",
        }
        steps = [(0, "text")] if red_from is None else [(0, "green"), (red_from, "red")]
        thresholds = {"mode": "absolute", "steps": [{"value": v, "color": c} for v, c in steps]}
        self.defaults = {"unit": self.grafana_unit("none"), "noValue": "no traffic", "thresholds": thresholds}

    def value(self, expression: str) -> None:
        self.query(self.title, expression, instant=True)


class Heatmap(Panel):
    def __init__(self, title: str, unit: str, *, width: int) -> None:
        super().__init__("heatmap", title, unit, width)
        colours = {"mode": "scheme", "scheme": "Oranges", "fill": "dark-orange", "steps": 64, "exponent": 0.5}
        self.options = {
            "calculate": False,
            "color": colours | {"reverse": False},
            "yAxis": {"unit": "s"},
            "filterValues": {"le": 1e-9},
            "showValue": "auto",
            "legend": {"show": True},
            "tooltip": {"mode": "single"},
            "exemplars": {"color": "magenta"},
        }


class Table(Panel):
    """It has a row for each set of labels, which the columns must share. The first column sorts the rows."""

    def __init__(self, title: str, columns: dict[str, str]) -> None:
        super().__init__("table", title, "in each column", GRID_WIDTH)
        for column, expression in columns.items():
            self.query(column, expression, instant=True, format="table")
        self.options = {"frameIndex": 0, "showHeader": True, "sortBy": [{"displayName": next(iter(columns))}]}
        self.defaults = {"unit": "locale"}
        names = {f"Value #{query['refId']}": query["legendFormat"] for query in self.queries}
        self.extra["transformations"] = [
            {"id": "merge", "options": {}},
            {"id": "organize", "options": {"excludeByName": {"Time": True}, "renameByName": names}},
        ]


class Row(NamedTuple):
    title: str
    panels: Iterable[Panel]
    collapsed: bool = False  # Grafana sends no query until it is opened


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
            (inside if row.collapsed else placed).append(panel.json(x, y) | {"id": next(ids)})
            x += panel.width
            if x >= GRID_WIDTH:
                x, y = 0, y + panel.height
    return placed
