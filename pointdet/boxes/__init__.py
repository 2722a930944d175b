"""One frame's detections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pointdet.boxes.overlap import overlap_matrices
from pointdet.errors import InputError

NO_TRACK = -1  # in `track_ids`, for a box that belongs to no track
_CORNERS = np.array(
    [(x, y, z) for z, (x, y) in product((-1, 1), [(1, 1), (-1, 1), (-1, -1), (1, -1)])]
)
_FLOAT32_REACH = 16_384  # metres; further out, float32 steps by more than a millimetre
_SHOWN = 12  # boxes in a repr


def turned_velocities(velocities: NDArray, turn: NDArray) -> NDArray:
    """Returns (N, 2) velocities with their directions turned by a (2, 2) matrix."""
    turned = velocities @ turn.T
    return turned * (np.hypot(*velocities.T) / np.maximum(np.hypot(*turned.T), 1e-12))[:, None]


def wrap_yaw(yaws: NDArray[np.floating]) -> NDArray[np.float32]:
    """Returns angles in [-pi, pi), even after rounding to float32, whose nearest pi is larger."""
    limit = np.float32(3.1415925)
    wrapped = ((yaws.astype(np.float64) + np.pi) % (2 * np.pi) - np.pi).astype(np.float32)
    return np.minimum(np.maximum(wrapped, -limit), limit)


@dataclass(frozen=True, eq=False, repr=False)
class Boxes:
    """Boxes by falling score, in metres, in the frame of the points that were given."""

    centers: NDArray[np.float32]  # (N, 3) geometric centre
    sizes: NDArray[np.float32]  # (N, 3) length along the heading, width, height
    yaws: NDArray[np.float32]  # (N,) anticlockwise from +x, in [-pi, pi)
    scores: NDArray[np.float32]  # (N,)
    class_ids: NDArray[np.int32]  # (N,) indices into `classes`
    classes: tuple[str, ...]
    velocities: NDArray[np.float32] | None = None  # (N, 2) m/s, where the model gives them
    dropped_points: int = 0  # input points left out because a value was NaN or infinite
    track_ids: NDArray[np.int64] | None = None  # (N,) the same for one object in every frame
    filled: NDArray[np.bool_] | None = None  # (N,) not detected, but put into a gap of its track
    unconfirmed: NDArray[np.bool_] | None = None  # (N,) confident, but not shown to be an object

    @classmethod
    def empty(cls, classes: tuple[str, ...] = ()) -> "Boxes":
        vectors, scalars = np.zeros((0, 3), np.float32), np.zeros(0, np.float32)
        return cls(vectors, vectors, scalars, scalars, np.zeros(0, np.int32), classes)

    @classmethod
    def from_array(
        cls, array: ArrayLike, labels: Sequence[str], scores: ArrayLike | None = None
    ) -> "Boxes":
        """Boxes from (N, 7) rows `x y z length width height yaw`, in order. Scores default to 1."""
        rows = np.asarray(array, np.float64) if np.size(array) else np.zeros((0, 7))
        scores = np.asarray(np.ones(len(labels)) if scores is None else scores, np.float32)
        if rows.shape != (len(labels), 7) or scores.shape != (len(labels),):
            raise InputError(
                f"Found an array of shape {rows.shape}, {len(labels)} labels and scores of shape "
                f"{scores.shape}. Expected (N, 7), N and (N,)."
            )
        ids = {label: index for index, label in enumerate(sorted(set(labels)))}
        class_ids = np.array([ids[label] for label in labels], np.int32)
        geometry = compact(rows[:, :3]), rows[:, 3:6].astype(np.float32), wrap_yaw(rows[:, 6])
        return cls(*geometry, scores, class_ids, tuple(map(str, ids)))

    @classmethod
    def from_rows(cls, rows: NDArray, classes: tuple[str, ...], dropped_points: int = 0) -> "Boxes":
        """Boxes from an engine's rows: centre, size, yaw, score, class and perhaps velocity."""
        geometry = rows[:, :3], rows[:, 3:6], rows[:, 6]
        class_ids = rows[:, 8].astype(np.int32)
        velocities = rows[:, 9:] if rows.shape[1] > 9 else None
        return cls(*geometry, rows[:, 7], class_ids, classes, velocities, dropped_points)

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, NDArray], classes: tuple[str, ...]) -> "Boxes":
        """Makes boxes from an engine's outputs for one frame.

        With no point in range there are none, since they would come from an empty map's own scores.
        """
        rows = outputs["boxes"][:0] if outputs.get("voxel_num") == 0 else outputs["boxes"]
        return cls.from_rows(rows, classes, int(outputs.get("dropped_point_num", 0)))

    @property
    def labels(self) -> NDArray[Any]:
        """(N,) class names, each a plain `str`."""
        return np.array(self.classes, object)[self.class_ids]

    @property
    def array(self) -> NDArray[np.float32]:
        """(N, 7) x, y, z, length, width, height and yaw, as OpenPCDet has them."""
        return np.column_stack([self.centers, self.sizes, self.yaws])

    @property
    def footprints(self) -> NDArray[np.float32]:
        """(N, 5) x, y, length, width and yaw, as `pointdet.boxes.overlap` takes them."""
        return np.column_stack([self.centers[:, :2], self.sizes[:, :2], self.yaws])

    @property
    def corners(self) -> NDArray[np.float64]:
        """(N, 8, 3) the floor's corners, anticlockwise from the front left, then the roof's."""
        local = _CORNERS * self.sizes[:, None] / 2
        turned = (local[..., 0] + 1j * local[..., 1]) * np.exp(1j * self.yaws)[:, None]
        return np.stack([turned.real, turned.imag, local[..., 2]], -1) + self.centers[:, None]

    def objects(self) -> "Boxes":
        """Returns the boxes of tracked objects, without weak and unconfirmed ones."""
        if self.track_ids is None:
            return self[:0]
        unconfirmed = np.False_ if self.unconfirmed is None else self.unconfirmed
        return self[(self.track_ids != NO_TRACK) & ~unconfirmed]

    def transformed(self, matrix: ArrayLike, levels: bool = False) -> "Boxes":
        """Returns the boxes in the frame that a (4, 4) rigid transform takes points to.

        Boxes stay upright: headings and the directions of velocities are projected onto the new xy
        plane, and speeds are kept. If the transform `levels` boxes, it undoes such a projection.
        """
        matrix = _rigid(matrix)
        planar = np.linalg.pinv(matrix[:2, :2].T) if levels else matrix[:2, :2]
        x, y = planar @ np.array([np.cos(self.yaws), np.sin(self.yaws)])
        velocities: NDArray | None = self.velocities
        if velocities is not None:
            tilts = matrix[2, :2].any()
            velocities = turned_velocities(velocities, planar) if tilts else velocities @ planar.T
        return replace(
            self,
            centers=compact(self.centers @ matrix[:3, :3].T + matrix[:3, 3]),
            yaws=wrap_yaw(np.arctan2(y, x)),
            velocities=None if velocities is None else velocities.astype(np.float32),
        )

    def iou(self, other: "Boxes", *, bev: bool = False) -> NDArray[np.float64]:
        """Returns (N, M) the IoU of the boxes' volumes or, with `bev`, of their footprints."""
        return overlap_matrices(self.array, other.array)[0 if bev else 1]

    def contains(self, points: ArrayLike) -> NDArray[np.bool_]:
        """Returns (N, P) which of the points (P, 3 or more) lie in each box, faces included."""
        points = np.asarray(points)
        if points.ndim != 2 or points.shape[1] < 3:
            raise InputError(f"The points have the shape {points.shape}; expected (P, 3 or more).")
        xs = np.ascontiguousarray(points[:, 0])
        inside = np.zeros((len(self), len(points)), bool)
        for row, center, half, yaw in zip(
            inside, self.centers, self.sizes / 2, self.yaws, strict=True
        ):
            near = np.flatnonzero(np.abs(xs - center[0]) <= half[0] + half[1])
            x, y, z = (points[near, :3] - center).T
            cos, sin = np.cos(yaw), np.sin(yaw)
            row[near] = (half >= np.abs([x * cos + y * sin, y * cos - x * sin, z]).T).all(axis=1)
        return inside

    def columns(self) -> dict[str, NDArray]:
        """Returns an (N,) array for each column of a table, as `pandas.DataFrame` takes them."""
        columns = {"label": self.labels, "score": self.scores}
        names = "x", "y", "z", "length", "width", "height", "yaw"
        columns |= zip(names, [*self.centers.T, *self.sizes.T, self.yaws], strict=True)
        if self.velocities is not None:
            columns |= zip(("vx", "vy"), self.velocities.T, strict=True)
        extras = {
            "track_id": self.track_ids,
            "filled": self.filled,
            "unconfirmed": self.unconfirmed,
        }
        return columns | {name: values for name, values in extras.items() if values is not None}

    def rows(self) -> list[dict[str, Any]]:
        """Returns a dictionary of plain values for each box, with the keys of `columns`."""
        columns = self.columns()
        values = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in values]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: int | slice | NDArray[np.bool_] | NDArray[np.integer]) -> "Boxes":
        """Returns some of the boxes, as in `boxes[boxes.scores > 0.5]`."""
        if isinstance(which, int | np.integer):
            which = np.array([which])
        fields = vars(self).items()
        return Boxes(**{k: v[which] if isinstance(v, np.ndarray) else v for k, v in fields})  # type: ignore[arg-type]

    def __repr__(self) -> str:
        lines = [f"Boxes({len(self):,})"]
        table = [
            [name, *(f"{v:.2f}" if isinstance(v, float) else str(v) for v in values.tolist())]
            for name, values in self[:_SHOWN].columns().items()
        ]
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in table]
        lines += map("  ".join, zip(*padded, strict=True)) if len(self) else []
        if len(self) > _SHOWN:
            lines.append(f"and {len(self) - _SHOWN:,} more")
        return "\n".join(lines)


def compact(centers: NDArray[np.float64]) -> NDArray[Any]:
    """Returns the centres as float32, unless they are as large as a map's coordinates."""
    far = np.abs(centers).max(initial=0) > _FLOAT32_REACH
    return centers if far else centers.astype(np.float32)


def _rigid(matrix: ArrayLike) -> NDArray[np.float64]:
    matrix = np.asarray(matrix, np.float64)
    if matrix.shape != (4, 4):
        raise InputError(f"The transform has the shape {matrix.shape}; expected (4, 4).")
    rotation = matrix[:, :3]  # with the last row, which a transposed matrix has its shift in
    if not np.abs(rotation.T @ rotation - np.eye(3)).max() < 0.02:
        raise InputError(
            f"The transform {matrix.round(3).tolist()} is not rigid. Expected a rotation, a shift "
            "in the last column, and 0 0 0 1 in the last row."
        )
    return matrix
