"""Load the numbers in the alerts. thresholds.toml has the defaults, and explains each."""

import re
import tomllib
from importlib.resources import files
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

DEFAULTS = files(__package__).joinpath("thresholds.toml").read_text()

Duration = Annotated[str, Meta(pattern=r"^(\d+(ms|s|m|h|d|w))+$")]  # as Prometheus writes one
Share = Annotated[float, Meta(ge=0, le=1)]
_MATCHER = r"""\s*\w+\s*(=~?|![=~])\s*("(\\.|[^"\\])*"|'(\\.|[^'\\])*')\s*"""


class Burn(Struct, frozen=True, forbid_unknown_fields=True):
    factor: float
    long: Duration
    short: Duration
    sustained: Duration


class AlertThresholds(Struct, frozen=True, forbid_unknown_fields=True):
    selector: str
    runbook_url: str
    grafana_datasource_uid: Annotated[str, Meta(min_length=1)]
    evaluation_interval: Duration
    essential: bool
    window: Duration
    recent: Duration
    sustained: Duration
    outage: Duration
    confirmed: Duration
    long_window: Duration
    min_gaps: int
    min_requests: int
    tie_ratio: Share
    buffered_share: Share
    upstream_error_share: Share
    unmeasured_share: Share
    proxy_stalls: int
    hung_seconds: float
    hung_share: Share
    stuck_requests: int
    freeze_seconds: float
    freeze_share: Share
    fast_burn: Burn
    slow_burn: Burn

    def __post_init__(self) -> None:
        if not re.fullmatch(f"{_MATCHER}(,{_MATCHER})*", self.selector):
            raise ValueError("""the selector must be label matchers without braces, such as 'job="edge"'""")

    @property
    def not_frozen(self) -> str:
        """Match the bucket of `freeze_seconds`. We write le="1.0", and an OpenTelemetry Collector le="1"."""
        edge = str(self.freeze_seconds).replace(".", "[.]")
        return f'le=~"{edge}|{edge.removesuffix("[.]0")}"'


def load(toml: str = "", **changes: object) -> AlertThresholds:
    """`changes` override `toml`, which overrides the defaults. A ValueError names the mistake."""
    try:
        return msgspec.convert(tomllib.loads(DEFAULTS) | tomllib.loads(toml) | changes, AlertThresholds)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("$.", "")) from None
