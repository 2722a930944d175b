"""Rotated NMS: overlaps in vectorised PyTorch, then a greedy walk on the host."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from tools.reference.decoding import Candidates, merge_boxes
from tools.reference.steps import Context, Step

# Boxes whose overlaps are found at once. A GPU pays for each round, a CPU for each pair.
LEADERS = {"cuda": 1024, "cpu": 16}


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def iou_matrix(rows: Tensor, leaders: int) -> Tensor:
    """The bird's-eye IoU of the first `leaders` boxes with every later box; zero elsewhere."""
    rows = rows.double()
    centers, sizes, cos, sin = rows[:, :2], rows[:, 3:5], rows[:, 6].cos(), rows[:, 6].sin()
    radii, areas = sizes.norm(dim=1) / 2, sizes.prod(1)
    distances = (centers[:leaders, None] - centers).norm(dim=2)
    pairs = (distances < radii[:leaders, None] + radii).triu(1).nonzero().T

    # No two boxes may share an edge exactly, so each is shrunk by its own tiny amount.
    factors = torch.linspace(0.5, 0.5 - 1e-7, len(rows), dtype=rows.dtype, device=rows.device)
    halves = sizes * factors[:, None]
    along = torch.stack([cos, sin], 1) * halves[:, :1]
    across = torch.stack([-sin, cos], 1) * halves[:, 1:]
    front = torch.stack([along - across, along + across], 1)
    corners = (centers[:, None] + torch.cat([front, -front], 1))[pairs]  # (2, pairs, 4, 2)
    edges = corners.roll(-1, 2) - corners

    # The shared outline is the part of each box's edges that lies inside the other box.
    starts = _cross(edges.flip(0)[:, :, None], corners[:, :, :, None] - corners.flip(0)[:, :, None])
    ends = starts.roll(-1, 2)
    crossings = starts / (starts - ends)
    enter = torch.where(starts < 0, crossings, 0.0).amax(3).clamp(min=0)
    leave = torch.where(ends < 0, crossings, 1.0).amin(3)
    shared = ((leave - enter).clamp(min=0) * _cross(corners, edges)).sum((0, 2)) / 2
    matrix = torch.zeros_like(distances)
    matrix[pairs[0], pairs[1]] = shared / (areas[pairs].sum(0) - shared)
    return matrix


def rotated_nms(context: Context, step: Step, threshold: float, max_boxes: int = 500) -> Callable:
    def run(candidates: Candidates) -> Candidates:
        rows = candidates.rows
        kept = [rows[:0]]
        while len(rows) and sum(map(len, kept)) < max_boxes:
            spared = (iou_matrix(rows, LEADERS[rows.device.type]) <= threshold).cpu().numpy()
            alive, leaders = np.ones(len(rows), bool), len(spared)
            for leader in range(leaders):
                if alive[leader]:
                    alive &= spared[leader]
            rows = rows[torch.from_numpy(np.flatnonzero(alive)).to(rows.device)]
            settled = int(alive[:leaders].sum())
            kept.append(rows[:settled])
            rows = rows[settled:]
        return Candidates(torch.cat(kept)[:max_boxes])

    return run


def weighted_nms(
    context: Context,
    step: Step,
    threshold: float = 0.3,
    min_support: float = 2.6,
    distances: Sequence[float] = (20, 40, 60),
    variances: Sequence[float] = (0.0009, 0.009, 0.1),
    **crop: Sequence[float],
) -> Callable:
    merge = merge_boxes(context, step, **crop)

    def run(found: Candidates) -> Candidates:
        assert found.quality is not None and found.shifts is not None
        assert found.angles is not None and found.yaws_of is not None
        if not len(found.rows):
            return Candidates(found.rows)
        upper = iou_matrix(found.rows, len(found.rows)).cpu().numpy()
        ious = upper + upper.T + np.eye(len(upper))
        damped = found.rows[:, 7] * (1 - found.shifts.square().sum(1).softmax(0))
        table = torch.column_stack([found.rows[:, :6], found.angles, damped, found.quality])
        fields, scores, quality = np.split(table.cpu().numpy(), [7, 8], 1)
        means, kept = np.zeros((len(ious), 8), np.float32), []
        removed = np.zeros(len(ious), bool)
        for leader, iou in enumerate(ious):
            if removed[leader] or iou @ quality[:, 0] <= min_support:
                continue
            removed |= iou >= threshold
            band = int(np.searchsorted(distances, np.hypot(*fields[leader, :2]), "right"))
            if band < len(variances):
                group = iou > threshold
                weights = quality[group, 0] * np.exp(-((1 - iou[group]) ** 2) / variances[band])
                means[leader] = [*np.average(fields[group], 0, weights), scores[group].max()]
                kept.append(leader)
        rows = torch.column_stack([torch.from_numpy(means).to(table.device), found.rows[:, 8]])
        rows[:, 6] = found.yaws_of(rows[:, 6])
        return merge(Candidates(rows[kept]))

    return run


LAYERS: dict[str, Callable] = {"rotated_nms": rotated_nms, "weighted_nms": weighted_nms}
