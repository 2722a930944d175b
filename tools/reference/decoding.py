"""Head outputs to candidate boxes. Only the cells above the threshold are decoded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import pi
from typing import Any

import torch
from torch import Tensor

from tools.reference.steps import Context, Step


@dataclass
class Candidates:
    rows: Tensor  # x y z length width height yaw score class [vx vy], by falling score
    # From a head that predicts IoU:
    quality: Tensor | None = None
    shifts: Tensor | None = None  # x, y from the anchor
    angles: Tensor | None = None  # as regressed
    yaws_of: Callable[[Tensor], Tensor] | None = None  # other angles, with these direction bins


def _rows(head: Tensor, width: int) -> Tensor:
    """One row for each cell and anchor."""
    return head.permute(0, 2, 3, 1).reshape(-1, width)


def _best(scores: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    scores, order = scores.sort(descending=True, stable=True)
    return scores[:limit], order[:limit]


def anchor_decoder(
    context: Context,
    step: Step,
    anchors: Sequence[Mapping[str, Any]],
    placement: str = "ends",
    max_candidates: int = 4096,
    convention: str = "openpcdet",
    direction_bins: int = 2,
    direction_rule: str = "period",
    direction_offset: float = 0.78539,
    direction_limit_offset: float = 0.0,
) -> Callable:
    thresholds = context.floats(list(context.config.thresholds.values()))
    size_codes = torch.tensor([4, 3, 5] if convention == "second" else [3, 4, 5])
    size_codes = size_codes.to(context.device)

    def places(axis: int, count: int) -> Tensor:
        low, high = context.point_cloud_range[axis::3]
        margin = 0 if placement == "ends" else (high - low) / count / 2
        return torch.linspace(low + margin, high - margin, count, dtype=torch.float64).float()

    @cache
    def anchor_table(height: int, width: int) -> Tensor:
        """x y z length width height rotation, then what scales the regressed x, y and z."""
        kinds = [(one, turn) for one in anchors for turn in one.get("rotations", (0, 1.57))]
        cell = torch.tensor([[0.0, 0.0, one["z"], *one["size"], turn] for one, turn in kinds])
        diagonal = cell[:, 3:5].norm(dim=1, keepdim=True)
        table = torch.cat([cell, diagonal, diagonal, cell[:, 5:6]], 1).repeat(height, width, 1, 1)
        table[..., 0] = places(0, width)[:, None]
        table[..., 1] = places(1, height)[:, None, None]
        return table.view(-1, 10).to(context.device)

    def heading(angles: Tensor, bins: Tensor | None) -> Tensor:
        if bins is not None and direction_rule == "sign":
            angles = angles + pi * ((angles > 0) ^ (bins == 1))
        elif bins is not None:
            period, turned = 2 * pi / direction_bins, angles - direction_offset
            turned = turned - (turned / period + direction_limit_offset).floor() * period
            angles = turned + direction_offset + period * bins
        return -angles - pi / 2 if convention == "second" else angles

    def run(classes: Tensor, box: Tensor, *others: Tensor) -> Candidates:
        logits, labels = _rows(classes, len(thresholds)).max(1)
        scores = logits.float().sigmoid()
        picked = (scores >= thresholds[labels]).nonzero()[:, 0]
        scores, quality = scores[picked], None
        if len(others) > (direction_bins > 0):
            quality = (_rows(others[-1], 1)[picked, 0].float() + 1) / 2
            scores = scores * quality**4
        scores, order = _best(scores, max_candidates)
        picked = picked[order]

        anchor, codes = anchor_table(*box.shape[2:])[picked], _rows(box, 7)[picked].float()
        bins = _rows(others[0], direction_bins)[picked].argmax(1) if direction_bins else None
        shifts, angles = codes[:, :3] * anchor[:, 7:], codes[:, 6] + anchor[:, 6]
        centers, sizes = anchor[:, :3] + shifts, anchor[:, 3:6] * codes[:, size_codes].exp()
        rows = torch.column_stack([centers, sizes, heading(angles, bins), scores, labels[picked]])
        if quality is None:
            return Candidates(rows)
        return Candidates(rows, quality[order], shifts[:, :2], angles, lambda a: heading(a, bins))

    return run


def center_decoder(
    context: Context,
    step: Step,
    classes: Sequence[str],
    max_candidates: int = 500,
    **crop: Sequence[float],
) -> Callable:
    class_ids = context.floats([context.config.classes.index(name) for name in classes])
    thresholds = context.floats([context.config.thresholds[name] for name in classes])
    corner, far = context.floats(context.point_cloud_range).view(2, 3)[:, :2]
    in_range = range_filter(context, **crop)

    @cache
    def cell_table(height: int, width: int) -> tuple[Tensor, Tensor]:
        """Each cell's low corner, and the cells' size."""
        pitch = (far - corner) / context.floats([width, height])
        cells = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
        return corner + cells.to(context.device) * pitch, pitch

    def run(heat: Tensor, *branches: Tensor) -> Candidates:
        scores = _rows(heat, len(classes)).float().sigmoid()
        cells, labels = (scores > thresholds).nonzero().unbind(1)
        if not len(cells):
            return Candidates(scores.new_empty(0, 9 + 2 * (len(branches) - 4)))
        scores, order = _best(scores[cells, labels], max_candidates)
        cells = cells[order]
        codes = torch.cat([_rows(one, one.shape[1]) for one in branches], 1)[cells].float()
        corners, pitch = cell_table(*heat.shape[2:])
        xy = torch.addcmul(corners[cells], codes[:, :2], pitch)
        columns = [xy, codes[:, 2], codes[:, 3:6].exp(), torch.atan2(codes[:, 7], codes[:, 6])]
        columns += [scores, class_ids[labels[order]], codes[:, 8:]]
        return Candidates(in_range(torch.column_stack(columns)))

    return run


def range_filter(
    context: Context, center_range: Sequence[float] = (), center_margin: Sequence[float] = ()
) -> Callable[[Tensor], Tensor]:
    if not center_range and not center_margin:
        return lambda rows: rows
    low, high = context.floats(center_range or context.point_cloud_range).view(2, 3)
    below, above = context.floats(center_margin or [0] * 6).view(2, 3)
    low, high = low - below, high + above
    return lambda rows: rows[((rows[:, :3] >= low) & (rows[:, :3] <= high)).all(1)]


def merge_boxes(context: Context, step: Step, **crop: Sequence[float]) -> Callable:
    in_range = range_filter(context, **crop)

    def run(*lists: Candidates) -> Candidates:
        rows = in_range(torch.cat([one.rows for one in lists]))
        return Candidates(rows[_best(rows[:, 7], len(rows))[1]])

    return run


LAYERS: dict[str, Callable] = {
    "anchor_decoder": anchor_decoder,
    "center_decoder": center_decoder,
    "merge_boxes": merge_boxes,
}
