"""Every setting of `tokengap serve` is declared here, once.

The flag, the variable, the file key, `--help` and the table in docs/settings.md all come from here.
"""

from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from tokengap.config import values
from tokengap.config.values import Address, ForwardProxy, Tag, Upstream
from tokengap.model.budgets import BUDGET_FIELDS, BUDGET_NAMES, LIMITS, Budgets
from tokengap.model.metrics import FLUIDITY_EDGES, METRICS, Edges
from tokengap.model.units import duration

# vLLM's edges, so that the two histograms can be compared, and finer ones below and between.
GAP_EDGES = "1ms,2.5ms,5ms,10ms,15ms,20ms,25ms,30ms,40ms,50ms,60ms,75ms,0.1,0.125,0.15,0.2,0.3,0.4,0.5,0.75,"
GAP_EDGES += "1,2.5,5,7.5,10,20,40,80"
HOLD_EDGES = "50us,100us,250us,500us,1ms,2.5ms,5ms,10ms,25ms,50ms,0.1,0.25,0.5,1,2.5,10"
REQUEST_EDGES = "10ms,25ms,50ms,0.1,0.2,0.3,0.5,0.75,1,1.5,2,3,5,7.5,10,20,40,80,160,300,600,1800"
TOKEN_EDGES = "1,4,16,64,128,256,512,1024,2048,4096,8192,16384,65536,262144,1048576"


@dataclass(frozen=True)
class Setting:
    name: str
    parse: Callable[[object], Any]
    default: str | None
    metavar: str
    help: str
    repeatable: bool = False
    secret: bool = False  # never quoted in a message

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "TOKENGAP_" + self.name.upper()

    def table_row(self) -> str:
        flag = f"{self.flag} {self.metavar}".strip().replace("|", "\\|")
        default = f"`{self.default.replace(',', ', ')}`" if self.default else ""
        return f"| `{flag}` | {default} | {self.help}{' Repeatable.' * self.repeatable} |"


def _setting(
    parse: Callable[[object], Any], default: str | None, metavar: str, help: str, **traits: bool
) -> Any:
    declared = {"parse": parse, "default": default, "metavar": metavar, "help": help} | traits
    return field(default=None if default is None else parse(default), metadata=declared)


def _duration(default: str, help: str, *, or_zero: bool = False) -> Any:
    return _setting(values.duration if or_zero else values.positive_duration, default, "DURATION", help)


def _repeatable(parse: Callable[[object], Any], metavar: str, help: str, *, secret: bool = False) -> Any:
    return _setting(parse, "", metavar, help, repeatable=True, secret=secret)


def _secret(parse: Callable[[object], Any], metavar: str, help: str) -> Any:
    return _setting(parse, None, metavar, help, secret=True)


def _switch(help: str) -> Any:
    return _setting(values.switch, "false", "", help)


def _file(help: str) -> Any:
    return _setting(values.readable_file, None, "FILE", help)


@dataclass(frozen=True)
class Settings(Budgets):
    """Durations are in seconds."""

    upstream: Upstream = _setting(
        values.upstream, None, "URL", "The LLM server: an http or https URL, or unix:/path. Required."
    )
    listen: Address = _setting(
        values.address, "127.0.0.1:8470", "ADDRESS", "Where clients connect. :8470 is every interface."
    )
    admin_listen: Address = _setting(
        values.address, "127.0.0.1:9470", "ADDRESS", "Where metrics, health, the API and the page are served."
    )
    take_over: bool = _switch("Take the ports from a tokengap that serves them, which then drains and exits.")
    admin_token: str | None = _secret(values.text, "TOKEN", "Require this token for the API and the page.")
    workers: int = _setting(values.whole_number(1, 256), "1", "N", "Relay processes. Each can fill one core.")
    core: str = _setting(
        values.one_of("auto", "native", "python"),
        "auto",
        "auto|native|python",
        "The relay's inner loop. auto is the compiled one, if it was built.",
    )
    log: str | None = _setting(
        values.log_path,
        None,
        "PATH|-",
        "Append one JSON line per request here. - is standard output. A restart reads a file back.",
    )
    log_timelines: bool = _switch("Put each chunk's times in the log.")
    model: tuple[str, ...] = _repeatable(
        values.names, "NAME", 'A model that gets its own label; the rest become "other".'
    )
    tag: tuple[Tag, ...] = _repeatable(
        values.tags,
        "NAME=request:HEADER",
        "Tag requests with a header's value, or a response's with response:HEADER.",
    )
    tag_key: str | None = _secret(
        values.text, "SECRET", "Hash credentials in tags with this key. By default a new one at each start."
    )
    ignore_path: tuple[str, ...] = _repeatable(
        values.paths, "GLOB", "Forward requests for this path, but keep them out of the figures and the log."
    )
    span_tokens: bool = _switch(
        "Let Phoenix count our span's tokens under a client's span, if that has none."
    )
    canary_token: str | None = _secret(
        values.token, "TOKEN", "Answer requests with X-Tokengap-Canary: TOKEN here, and not from the model."
    )
    canary_url: tuple[str, ...] = _repeatable(
        values.urls, "URL", "Send canaries through this public URL, to see a buffer after the proxy."
    )
    canary_header: tuple[tuple[str, str], ...] = _repeatable(
        values.headers,
        "'NAME: VALUE'",
        "Send this header with each canary, such as a key that the ingress wants.",
        secret=True,
    )
    canary_every: float = _duration("1m", "Time between canaries to each URL.")
    notify_url: str | None = _secret(
        values.webhook,
        "URL",
        "Post a message to this Slack-style webhook when a problem lasts, and when it ends.",
    )
    notify_after: float = _duration("2m", "How long a problem must last before that message.", or_zero=True)

    preserve_host: bool = _switch("Send the client's Host upstream.")
    forwarded_headers: bool = _switch("Add X-Forwarded-For, -Proto and -Host to requests.")
    unbuffer: bool = _switch("Ask upstream for no compression, and add X-Accel-Buffering: no to streams.")
    upstream_proxy: ForwardProxy | None = _secret(
        values.forward_proxy,
        "URL",
        "Reach upstream through this forward proxy: http://USER:PASSWORD@HOST:PORT.",
    )
    upstream_ca: str | None = _file("Trust these PEM certificates for upstream, in place of the system's.")
    upstream_cert: str | None = _file("Show upstream this PEM client certificate, if it asks for one.")
    upstream_key: str | None = _file("The client certificate's private key, if it is in a file of its own.")
    upstream_insecure: bool = _switch("Do not verify upstream's certificate.")
    tls_cert: str | None = _file("Serve TLS to clients with this PEM certificate chain.")
    tls_key: str | None = _file("The certificate's private key, if it is in a file of its own.")

    connect_timeout: float = _duration("5s", "Time to resolve and connect to upstream, TLS included.")
    first_byte_timeout: float = _duration("10m", "Time for upstream to send the first byte of its body.")
    silence_timeout: float = _duration("5m", "Longest silence from upstream once its body has begun.")
    client_timeout: float = _duration("2m", "Longest a client may read nothing, or pause its upload.")
    head_timeout: float = _duration("1m", "Time for a client to send all of a request's headers.")
    idle_timeout: float = _duration("15m", "Keep an idle client connection for this long.")
    upstream_idle_timeout: float = _duration(
        "2s", "Reuse an idle upstream connection for this long. 0 is never.", or_zero=True
    )
    max_requests: int = _setting(
        values.whole_number(0, 10**9), "0", "N", "Answer 503 beyond this many at once. 0 is no limit."
    )
    drain_delay: float = _duration(
        "0s", "After SIGTERM, keep accepting for this long while not ready.", or_zero=True
    )
    drain_timeout: float = _duration("5m", "Then let running requests finish for this long.", or_zero=True)

    gap_buckets: tuple[float, ...] = _setting(
        values.second_edges, GAP_EDGES, "EDGES", "Edges of the gap histograms. The budgets are added."
    )
    hold_buckets: tuple[float, ...] = _setting(
        values.second_edges, HOLD_EDGES, "EDGES", "Edges of the hold and loop lag histograms."
    )
    request_buckets: tuple[float, ...] = _setting(
        values.second_edges,
        REQUEST_EDGES,
        "EDGES",
        "Edges for TTFT and duration. The TTFT budgets are added.",
    )
    token_buckets: tuple[float, ...] = _setting(
        values.count_edges, TOKEN_EDGES, "EDGES", "Edges of the token count histograms."
    )

    models: dict[str, dict[str, Any]] = field(default_factory=dict)  # budgets by a name or a glob
    instance: str | None = None  # this proxy's name in its records, once it has a port

    def budgets_of(self, model: str) -> Budgets:
        """A section with the model's very name beats a glob, and an earlier glob beats a later."""
        if not self.models:
            return self.budgets
        by_name = self._budgets_by_name
        globbed = (own for glob, own in by_name.items() if fnmatchcase(model, glob))
        return by_name.get(model) or next(globbed, self.budgets)

    @cached_property
    def budgets(self) -> Budgets:
        """These apply to a model without a section."""
        return Budgets(**{name: getattr(self, name) for name in BUDGET_NAMES}, chosen=self.chosen)

    @cached_property
    def _budgets_by_name(self) -> dict[str, Budgets]:
        return {
            name: replace(self.budgets, **own, chosen=self.chosen.union(own))
            for name, own in self.models.items()
        }

    @cached_property
    def edges(self) -> Edges:
        """Every budget is an edge, so that the number of samples over it is exact."""
        gap, request = {*self.gap_buckets}, {*self.request_buckets}
        for budgets in (self.budgets, *self._budgets_by_name.values()):
            gap |= {budgets.stall_threshold, *(limit.seconds(budgets) for limit in LIMITS)}
            request |= {limit.seconds(budgets) for limit in LIMITS if limit.figure == "ttft"}
        sets = {
            "gap": tuple(sorted(gap)),
            "request": tuple(sorted(request)),
            "hold": self.hold_buckets,
            "token": self.token_buckets,
            "fluidity": FLUIDITY_EDGES,
        }
        return {m.name: sets[m.edges] for m in METRICS if m.edges} | {"loop_lag_seconds": sets["hold"]}

    def with_edges_of(self, earlier: "Settings") -> "Settings":
        """An earlier budget stays an edge. Series with different edges could not be added up."""
        edges = earlier.edges
        return replace(self, gap_buckets=edges["tbt_seconds"], request_buckets=edges["ttft_seconds"])


def _of_budget(budget: Field[float]) -> Setting:
    name, default, help = budget.name, getattr(Budgets, budget.name), budget.metadata["help"]
    if name.endswith("_objective"):
        return Setting(name, values.share, str(default), "SHARE", help)
    typed = duration(default * 1000).replace(" ", "") if default else None
    return Setting(name, values.positive_duration, typed, "DURATION", help)


SETTINGS = {
    each.name: Setting(each.name, **each.metadata) for each in fields(Settings) if "parse" in each.metadata
}
SETTINGS |= {each.name: _of_budget(each) for each in BUDGET_FIELDS}

if __name__ == "__main__":  # make docs
    print("\n".join(setting.table_row() for setting in SETTINGS.values()))
