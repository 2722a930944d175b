"""Checks an engine against the plain FP32 reference, layer by layer and box by box."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import pointdet
from pointdet.backends.cpu import CpuRuntime, frame
from pointdet.backends.engine import Header
from pointdet.backends.tensorrt.preparation import head_maps, prepare
from pointdet.boxes import Boxes
from pointdet.boxes.agreement import BOUNDS, Agreement, compare_boxes
from pointdet.catalogue import model_file
from pointdet.checks.verification.layers import LayerComparison, LayerResult
from pointdet.detector import Detector, open_detector
from pointdet.errors import InputError, PrecisionError, WeightsError
from pointdet.graph.graph import Graph
from pointdet.model import Model, build_model, read_config, shipped_models
from pointdet.model.config import ModelConfig
from pointdet.model.fingerprint import SCHEME, fingerprint, scheme_of
from pointdet.passes import lower_maps, optimise
from pointdet.recordings import Paths
from pointdet.specs import DetectorSpec, RecordingSpec
from pointdet.streaming import Playback

# Thresholds stay this far below the scores that count, so that no match is lost under them.
THRESHOLD_MARGIN = 0.05
_ADVICE = "Give the weights it was built from with --weights, or their YAML file with --model."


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
    """Verifies a detector on some frames. With an engine file, `spec` may name its FP32 weights."""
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
    """Verifies a detector on (frame id, points) pairs. It may lower the score thresholds."""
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


def reference_model(header: Header, model: str | None, weights: Path | None) -> Model:
    """Builds the engine's own layers, with `weights` or with those that `model` names."""
    name = header.info.name
    if model or (not weights and name in shipped_models()):
        files = read_config(model_file(model or name, weights), weights).weights
    else:
        files = (str(weights),) if weights else ()
    config = ModelConfig.checked(header.config | {"weights": files}, "the engine's config")
    try:
        reference = build_model(config)
    except WeightsError:
        if files:
            raise
        raise WeightsError(f"The engine of {name} holds no FP32 weights. {_ADVICE}") from None
    stored = header.info.fingerprint
    if (found := fingerprint(config, reference.graph, min(scheme_of(stored), SCHEME))) != stored:
        advice = _ADVICE
        if header.built_by != pointdet.__version__:
            advice += f" If they are, verify with pointdet {header.built_by}, which built it."
        raise WeightsError(
            f"The engine was not built from {', '.join(files) or 'its own config'}: its "
            f"fingerprint is {stored[:12]}, and these weights give {found[:12]}. {advice}"
        )
    return reference


def reference_graph(model: Model, backend: str) -> Graph:
    """Returns a graph for the CPU that has the tensors which `backend` shows, by their names."""
    if backend != "tensorrt":
        return optimise(model.graph)
    graph = prepare(model.graph)
    return lower_maps(replace(graph, outputs=graph.outputs | {n: n for n in head_maps(graph)}))


def describe(verdict: Verdict) -> str:
    """Returns a verdict as the text that `pointdet verify` prints."""
    lines = [
        f"{verdict.model}, {verdict.backend}, {verdict.precision} against the fp32 reference",
        f"Frames: {', '.join(verdict.frames)}",
        "",
    ]
    types = max((len(layer.type) for layer in verdict.layers), default=0)
    lines += [
        f"{'ok' if layer.agrees else 'FAIL':4}  {_finding(layer):28}  {layer.type:{types}}  "
        + layer.name
        for layer in verdict.layers
    ]
    lines += ["", *verdict.refusals]
    if boxes := verdict.boxes:
        lines.append(
            f"Boxes: {boxes.counted - boxes.missed} of {boxes.counted} have a match, counting both "
            f"sides from a score of {BOUNDS[verdict.precision].counted_from}."
        )
    return "\n".join([*lines, _conclusion(verdict)])


def _finding(layer: LayerResult) -> str:
    if layer.fault:
        return layer.fault
    if layer.rows:
        return f"{layer.rows.counted - layer.rows.missed:,} of {layer.rows.counted:,} rows match"
    if layer.error is None:
        return "equal"
    return f"error {layer.error:.1e} (bound {layer.bound:.0e})"


def _conclusion(verdict: Verdict) -> str:
    retry = "with --precision fp32" if verdict.precision == "fp16" else "again"
    if layer := verdict.first_divergence:
        hidden = "" if layer.alone else " The cause may be earlier: the engine hides its inputs."
        return (
            f"DISAGREES. The first layer that diverges is {layer.name!r}: {_finding(layer)}."
            f"{hidden} Build the engine {retry}, and verify that."
        )
    if not verdict.agrees:
        return (
            "DISAGREES, though no single layer diverges: rounding has added up, or a graph pass "
            f"is at fault. Build the engine {retry}."
        )
    if verdict.backend == "cpu":
        return "Agrees. The engine's backend is cpu, so this says nothing about a GPU."
    if verdict.boxes and not verdict.boxes.counted:
        return "Agrees layer by layer. No box was found; try frames that hold objects too."
    return "Agrees."
