"""Tracks a whole stretch: the online tracker first, and then what only hindsight can add."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pointdet.boxes import NO_TRACK, Boxes
from pointdet.tracking.association import Associator
from pointdet.tracking.linking import link
from pointdet.tracking.refining import refine
from pointdet.tracking.smoothing import Tracks, batches
from pointdet.tracking.stretches import Stretch
from pointdet.tracking.summary import Summary
from pointdet.tracking.table import (
    BATCH,
    ROW,
    Table,
    as_complex,
    check_count,
    to_boxes,
    to_table,
    transform,
)

MAST = 4.5  # metres
PROOF = 17.0  # the evidence that an object needs in all
FEWEST_BOXES = 3  # of an object
# A false track's score leaps from box to box. An object's changes little, as the view of it does.
LARGEST_SCORE_STEP, LEAP_EVIDENCE = 3.0, -4.0  # in log-odds; the evidence of each unit beyond that
# A recording with fewer frames, or more seconds between them, can give less proof and needs less.
FULL_PROOF_FRAMES, FULL_PROOF_STEP = 20, 0.2


def track_stretch(stretch: Stretch, summary: Summary) -> Iterator[Boxes]:
    """Yields each frame's tracked boxes, in its own coordinates, and adds to the `summary`."""
    classes: dict[str, int] = {}
    table = _detections(stretch, classes, summary.confident_score)
    times, poses, posed = stretch.times, stretch.poses, stretch.has_poses
    still = posed or _is_on_a_mast(stretch, table)

    associator, bounds = Associator(), _bounds(table, len(times))
    for time, (start, stop) in zip(times.tolist(), pairwise(bounds), strict=True):
        associator.step(table[start:stop], time, posed)
    link(table, times, posed)
    _confirm(table, stretch, summary)

    fills = [table[:0]]
    for rows in batches(table, table["confirmed"]):
        tracks = refine(Tracks(table.take(rows), times), stretch, still)
        summary.add_objects(tracks, stretch, tuple(classes))
        table.put(rows, tracks.rows.compress(tracks.rows["given"]))
        fills.append(tracks.rows.compress(~tracks.rows["given"]))
    filled = np.concatenate(fills)
    filled = filled.take(np.argsort(filled["frame"], kind="stable"))
    summary.add_stretch(stretch, table, len(filled))

    if posed or stretch.lean is not None:
        back = np.linalg.inv(poses), poses[:, :2, :2].transpose(0, 2, 1).copy()
        transform(table, *back)
        transform(filled, *back)
    filled_bounds = _bounds(filled, len(times))
    for frames in _chunks(bounds):
        rows = table[bounds[frames.start] : bounds[frames.stop]]
        added = filled[filled_bounds[frames.start] : filled_bounds[frames.stop]]
        yield from to_boxes(np.concatenate([rows, added]), frames, tuple(classes))


def _detections(stretch: Stretch, classes: dict[str, int], confident_score: float) -> Table:
    """Returns the table of the stretch's boxes, in the frame of its poses' world."""
    found = [result.boxes for result in stretch.frames]
    for result, boxes in zip(stretch.frames, found, strict=True):
        check_count(boxes, f"Frame {result.frame}")
    bounds = np.cumsum([0, *map(len, found)]).tolist()
    table, sensors = np.empty(bounds[-1], ROW), as_complex(stretch.sensors)
    # A leaning sensor's headings are level ones that were projected, which this undoes.
    turns = np.linalg.pinv(stretch.poses[:, :2, :2].transpose(0, 2, 1))
    for frames in _chunks(bounds):
        rows = to_table(found[frames.start : frames.stop], classes, confident_score)
        rows["frame"] += frames.start
        transform(rows, stretch.poses, turns)
        rows["range"] = np.abs(rows["position"] - sensors[rows["frame"]])
        table[bounds[frames.start] : bounds[frames.stop]] = rows
    return table


def _is_on_a_mast(stretch: Stretch, table: Table) -> bool:
    """Whether the sensor is too far above most boxes' floors to be on a road vehicle."""
    floors = table["z"] - table["size"][:, 2] / 2
    heights = stretch.sensors[table["frame"], 2] - floors
    return bool(np.count_nonzero(heights > MAST) > len(table) / 2)


def _confirm(table: Table, stretch: Stretch, summary: Summary) -> None:
    """Decides which tracks are objects, and gives those and all other confident boxes their ids."""
    tracks = table["track"].copy()
    counts = np.bincount(tracks)
    confident, duplicates = (
        np.bincount(tracks, table[name]) for name in ("confident", "duplicate")
    )
    step = np.ptp(stretch.times) / len(stretch.times)
    proof = PROOF * min(stretch.recorded / FULL_PROOF_FRAMES, 1)
    proof /= max(step / FULL_PROOF_STEP, 1) ** 0.5
    evidence = np.bincount(tracks, table["evidence"]) + LEAP_EVIDENCE * _score_leaps(table)
    objects = (evidence >= proof) & (confident > 0)
    objects &= duplicates <= counts / 2
    objects |= np.bincount(tracks, table["retracked"]) > counts / 2
    objects &= counts >= min(FEWEST_BOXES, stretch.recorded)
    numbered = np.concatenate([np.flatnonzero(objects), np.flatnonzero((confident > 0) & ~objects)])
    ids = np.zeros(len(counts), np.int64)
    ids[numbered] = summary.new_ids(len(numbered))
    table["confirmed"] = objects[tracks]
    table["track"] = np.where(table["confirmed"] | table["confident"], ids[tracks], NO_TRACK)


def _score_leaps(table: Table) -> NDArray:
    """Returns, for each track, by how much in all its scores' steps exceed `LARGEST_SCORE_STEP`."""
    order = np.argsort(table["track"], kind="stable")
    tracks, log_odds = table["track"][order], table["log_odds"][order]
    excess = np.abs(np.diff(log_odds, prepend=0)) - LARGEST_SCORE_STEP
    return np.bincount(tracks, np.where(np.diff(tracks, prepend=-1) == 0, excess.clip(0), 0))


def _bounds(table: Table, frames: int) -> list[int]:
    """Returns where each frame's rows start in a table sorted by frame, and then its length."""
    return np.searchsorted(table["frame"], np.arange(frames + 1, dtype=np.int32)).tolist()


def _chunks(bounds: list[int]) -> Iterator[range]:
    """Ranges of frames that have about a batch of rows each."""
    starts = np.unique(np.searchsorted(bounds[:-1], range(0, bounds[-1] + 1, BATCH))).tolist()
    return (range(*ends) for ends in pairwise([*starts, len(bounds) - 1]) if ends[0] < ends[1])
