"""One response as it reached the probe. Times are seconds since the request was sent."""

from dataclasses import dataclass, field

FREEZE_SECONDS = 0.025  # a shorter pause goes unnoted, so one may also lie between a freeze and its read


@dataclass
class Recording:
    path: str
    request_id: str = ""
    status: int | None = None
    head_at: float = 0.0
    headers: list[tuple[str, str]] = field(default_factory=list, repr=False)  # spelt as they were sent
    reads: list[tuple[float, bytes]] = field(default_factory=list, repr=False)
    ended_at: float = 0.0
    failure: str | None = None  # why the connection failed, in words for a person
    stopped: bool = False  # the probe hung up first
    freezes: list[tuple[float, float]] = field(default_factory=list)  # when the probe was not running

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.reads)

    @property
    def encoding(self) -> str:
        return self.header("content-encoding").lower().replace("identity", "")

    def header(self, name: str) -> str:
        return ", ".join(value for each, value in self.headers if each.lower() == name.lower())

    def unread_since(self, at: float) -> float | None:
        """If a read at this time had to wait for the probe, the earliest that it can have come."""
        return next((start for start, end in self.freezes if start < at <= end + FREEZE_SECONDS), None)

    def earliest(self, at: float) -> float:
        since = self.unread_since(at)
        return at if since is None else since
