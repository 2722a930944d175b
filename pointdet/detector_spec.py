"""How to open a detector, as plain data that can cross to another process."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pointdet.errors import ConfigError

if TYPE_CHECKING:
    from pointdet.detector import Detector

DEFAULT_MODEL = "second_kitti"


@dataclass(frozen=True)
class DetectorSpec:
    model: str | None = None
    weights: Path | None = None
    engine: Path | None = None
    backend: str = "auto"
    precision: str | None = None
    score_threshold: Sequence[str] | None = None  # each "0.3" or "Car=0.5"

    def open(self) -> "Detector":
        from pointdet.detector import Detector

        general, by_class = _parse_thresholds(self.score_threshold or ())
        if self.engine is None:
            model = self.model or DEFAULT_MODEL
            detector = Detector(model, self.weights, self.backend, precision=self.precision)
        else:
            detector = self._open_engine(self.engine)
        if general is not None:
            detector.score_threshold = general
        if by_class:
            detector.score_threshold = by_class
        return detector

    def _open_engine(self, path: Path) -> "Detector":
        from pointdet.detector import Detector

        if self.model or self.weights:
            raise ConfigError(
                "An engine holds its own model and weights: give --engine, or --model and "
                "--weights, not both."
            )
        detector = Detector.from_engine(path)
        for option, asked, built in (
            ("--backend", self.backend, detector.backend),
            ("--precision", self.precision, detector.precision),
        ):
            if asked not in (None, "auto", built):
                detector.close()
                raise ConfigError(
                    f"{path} was built with {option} {built}, not {asked}. Leave {option} out, "
                    "or build another engine."
                )
        return detector


def _parse_thresholds(texts: Sequence[str]) -> tuple[float | None, dict[str, float]]:
    values = {}
    for text in texts:
        label, _, number = text.rpartition("=")
        try:
            values[label] = float(number)
        except ValueError:
            raise ConfigError(
                f"The score threshold {text!r} is not a number. Write it as 0.3 or Car=0.5."
            ) from None
    return values.pop("", None), values
