"""Read thresholds.toml."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

FILE = Path(__file__).with_suffix(".toml")


@dataclass(frozen=True)
class Burn:
    factor: float
    long: str
    short: str
    sustained: str


@dataclass(frozen=True)
class Thresholds:
    """The file explains each."""

    selector: str
    runbook_url: str
    grafana_datasource_uid: str
    evaluation_interval: str
    window: str
    sustained: str
    outage: str
    min_gaps: int
    min_requests: int
    tie_ratio: float
    buffered_share: float
    upstream_error_share: float
    unmeasured_share: float
    proxy_stalls: int
    hung_seconds: float
    hung_share: float
    stuck_requests: int
    freeze_seconds: float
    freeze_share: float
    fast_burn: Burn
    slow_burn: Burn

    @property
    def not_frozen(self) -> str:
        """The matcher of the freeze's bucket. The proxy writes le="1.0", as Prometheus 3 would store it."""
        return f'le="{float(self.freeze_seconds)}"'


def load(file: Path = FILE) -> Thresholds:
    """Raises ValueError for a file that is not TOML, or that has a key too many or too few."""
    try:
        table = tomllib.loads(file.read_text())
        for key in table.keys() & {"fast_burn", "slow_burn"}:
            table[key] = Burn(**table[key])
        return Thresholds(**table)
    except (TypeError, tomllib.TOMLDecodeError) as error:
        raise ValueError(f"{file}: {str(error).replace('.__init__()', '')}") from None
