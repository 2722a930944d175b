"""Runs an engine and the plain FP32 reference on the same clouds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pointdet.backends.cpu import CpuRuntime, frame
from pointdet.boxes import Boxes
from pointdet.boxes.agreement import BOUNDS, Agreement, compare_boxes
from pointdet.checks.verification.layers import LayerComparison, LayerResult
from pointdet.checks.verification.reference import reference_graph, reference_model
from pointdet.detector import Detector, open_detector
from pointdet.errors import InputError, PrecisionError
from pointdet.model import Model
from pointdet.recordings import Paths
from pointdet.specs import DetectorSpec, RecordingSpec
from pointdet.streaming import Playback

# Thresholds stay this far below the scores that count, so that no match is lost under them.
THRESHOLD_MARGIN = 0.05


@dataclass(frozen=True)
class Verdict:
    model: str
    backend: str
    precision: str
    frames: list[str]
    layers: list[LayerResult]  # in running order
    boxes: Agreement | None  # None for a model that gives none
    refusals: list[str]  # the engine's, for frames that the CPU ran

    @property
    def first_divergence(self) -> LayerResult | None:
        return next((layer for layer in self.layers if not layer.agrees), None)

    @property
    def agrees(self) -> bool:
        boxes_agree = self.boxes is None or self.boxes.agrees
        return boxes_agree and not self.first_divergence and not self.refusals


def verify(spec: DetectorSpec, paths: Paths, recording: RecordingSpec, frames: int) -> Verdict:
    """Beside an engine file, the spec's model and weights say where the FP32 weights are."""
    opened = replace(spec, model=None, weights=None) if spec.engine else spec
    with open_detector(opened) as detector:
        model = reference_model(detector.header, spec.model, spec.weights)
        clouds = _spread(
            Playback(detector.engine, paths, recording.with_sensor_of(detector.info)), frames
        )
        return compare(detector.bare, model, clouds)


def _spread(playback: Playback, count: int) -> Iterable[tuple[str, NDArray]]:
    """Yields the clouds of the first frame with points in each of `count` equal stretches."""
    for stretch in np.array_split(np.arange(len(playback)), min(count, len(playback))):
        for index in stretch.tolist():
            if any(map(len, passes := playback.clouds(index))):
                yield from ((playback.inputs.ids[index], cloud) for cloud in passes)
                break


def compare(detector: Detector, model: Model, clouds: Iterable[tuple[str, NDArray]]) -> Verdict:
    """`clouds` are frame ids with points in the model's frame. May lower the score thresholds."""
    highest = BOUNDS[detector.precision].counted_from - THRESHOLD_MARGIN
    detector.score_threshold = {k: min(v, highest) for k, v in detector.score_threshold.items()}
    thresholds = np.array(list(detector.score_threshold.values()) or [0], np.float32)
    # Layers are compared in the engine's own graph. The expected boxes come from the model as it
    # is written, so that a fault in a graph pass shows there.
    graph, plain = reference_graph(model, detector.backend), CpuRuntime(model.graph, reference=True)
    layers, has_boxes = LayerComparison(graph, detector.precision), "boxes" in graph.outputs
    frames, refusals, found, expected = [], [], [], []
    for name, points in clouds:
        frames.append(name)
        outputs = plain.start(points, thresholds)()
        try:
            trace = detector.trace(points)
            if detector.backend != "tensorrt" and trace.keys() != graph.specs.keys():
                # Another version's passes made this engine, so the tensors they added may differ.
                trace = {k: v for k, v in trace.items() if k in model.graph.specs}
            layers.add_frame(frame(points, thresholds), trace)
            if has_boxes:
                # This is an ordinary run, since a trace reuses no storage.
                found.append(
                    Boxes.from_outputs(detector.engine.start(points)(), model.info.classes)
                )
                expected.append(Boxes.from_outputs(outputs, model.info.classes))
        except PrecisionError as error:
            refusals.append(f"Frame {name}: {error}")
    if not frames:
        raise InputError("The recording has no points, so nothing can be checked. Give another.")
    return Verdict(
        model.info.name,
        detector.backend,
        detector.precision,
        list(dict.fromkeys(frames)),
        layers.results,
        compare_boxes(found, expected, detector.precision) if has_boxes else None,
        refusals,
    )
