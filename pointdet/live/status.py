"""How the node is doing, as a line of text and as a message for /diagnostics."""

from dataclasses import dataclass, field
from statistics import median
from typing import Any

from pointdet.conversion.ros_messages import make_header, message_types

OK, WARN, ERROR = 0, 1, 2  # diagnostic_msgs' levels


@dataclass
class Status:
    """The counts run from the start. The rest is of the last second or so."""

    detected: int = 0
    skipped: int = 0  # A newer cloud had come by the time that the detector was free.
    failed: int = 0
    lost: int = 0  # on the network, as far as DDS can tell
    rate: float = 0  # frames a second
    latencies: list[float] = field(default_factory=list)  # seconds from arrival to publication
    problem: str = ""  # why a frame failed
    waiting_for: str = ""

    @property
    def counts(self) -> str:
        counts = f"{self.detected:,} frames, {self.skipped:,} skipped, {self.failed:,} failed"
        return f"{counts}, {self.lost:,} lost on the way" if self.lost else counts

    def __str__(self) -> str:
        if self.waiting_for:
            return f"Waiting for {self.waiting_for}"
        if not self.latencies:
            return self.counts
        return f"{self.rate:.1f} Hz, latency {median(self.latencies) * 1e3:.1f} ms; {self.counts}"

    def diagnostics(self, name: str, stamp_ns: int, hardware: str) -> Any:
        """Returns a diagnostic_msgs/DiagnosticArray."""
        ros = message_types()
        values: dict[str, object] = {"rate_hz": f"{self.rate:.2f}"}
        if self.latencies:
            values["latency_ms"] = f"{median(self.latencies) * 1e3:.2f}"
            values["max_latency_ms"] = f"{max(self.latencies) * 1e3:.2f}"
        values |= {key: getattr(self, key) for key in ("detected", "skipped", "failed", "lost")}
        level = WARN if self.problem or self.waiting_for else OK
        if self.problem and not self.latencies:
            level = ERROR
        pairs = [ros.KeyValue(key, str(value)) for key, value in values.items()]
        status = ros.DiagnosticStatus(level, name, self.problem or str(self), hardware, pairs)
        return ros.DiagnosticArray(make_header(stamp_ns, ""), [status])
