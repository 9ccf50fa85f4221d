"""The numbers in the alerts. thresholds.toml has the defaults, and explains each."""

import tomllib
from importlib.resources import files
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

DEFAULTS = files(__package__).joinpath("thresholds.toml").read_text()

Duration = Annotated[str, Meta(pattern=r"^(\d+(ms|s|m|h|d|w))+$")]  # as Prometheus writes one
Share = Annotated[float, Meta(ge=0, le=1)]
Text = Annotated[str, Meta(min_length=1)]


class Burn(Struct, frozen=True, forbid_unknown_fields=True):
    factor: float
    long: Duration
    short: Duration
    sustained: Duration


class Thresholds(Struct, frozen=True, forbid_unknown_fields=True):
    selector: Text
    runbook_url: str
    grafana_datasource_uid: Text
    evaluation_interval: Duration
    window: Duration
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

    @property
    def not_frozen(self) -> str:
        """The matcher of the freeze's bucket. The proxy writes le="1.0", as Prometheus 3 would store it."""
        return f'le="{self.freeze_seconds}"'


def load(toml: str = "", **changes: object) -> Thresholds:
    """`changes` beat `toml`, which beats the defaults. A ValueError names the mistake."""
    try:
        return msgspec.convert(tomllib.loads(DEFAULTS) | tomllib.loads(toml) | changes, Thresholds)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("$.", "")) from None
