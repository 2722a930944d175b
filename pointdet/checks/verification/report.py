"""A verdict as text."""

from pointdet.boxes.agreement import BOUNDS
from pointdet.checks.verification.layers import LayerResult
from pointdet.checks.verification.verdict import Verdict


def describe(verdict: Verdict) -> str:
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
