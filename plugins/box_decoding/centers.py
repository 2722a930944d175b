"""Centre heads, as in CenterPoint and VoxelNeXt."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from pointdet.boxes import wrap_yaw
from pointdet.errors import ConfigError
from pointdet.graph import Arrays, BoxList, Buffer, Buffers, Gpu, LayerType, Network, Spec, Weights
from pointdet.graph.layer import dense_shape, map_or_features
from pointdet.graph.registry import layer_type
from pointdet.graph.wiring import box_spec, sites_of
from pointdet.layers.primitives.candidates import CandidateLimit, Score, SelectCandidates
from pointdet.plugins.box_decoding.common import (
    CenterCrop,
    CenterRange,
    Decode,
    add_candidates,
    class_numbers,
    finite_rows,
    in_range,
)
from pointdet.settings import Names


class CenterCode(LayerType):
    """The fields that say how to read a centre head. A list is empty, or has an item a class."""

    # Det3D's and Autoware's heads regress (width, length, height) and turn clockwise from -y.
    convention: Literal["openpcdet", "second"] = "openpcdet"
    sine_first: bool = False  # the rotation's channels are sine, cosine
    min_heading_norm: tuple[NonNegativeFloat, ...] = ()  # a shorter (cosine, sine) drops the box
    # With r from this list, a last input's IoU q makes the score s into s ** (1 - r) * q ** r.
    iou_rectifier: tuple[Score, ...] = ()

    def check_lists(self, classes: int) -> None:
        for key in ("min_heading_norm", "iou_rectifier"):
            if len(values := getattr(self, key)) not in (0, classes):
                raise ConfigError(
                    f"{key} is {list(values)}; expected {classes}, one for each class."
                )


class CenterDecoder(CenterCrop, CenterCode):
    """Decodes one task of a centre head, whose `classes` name the heat map's channels.

    Inputs: the heat map, offset, z, size and rotation, then any velocity, then IoU if there is an
    `iou_rectifier`. They are all maps, or all sparse features on one flat grid.
    """

    type: ClassVar[str] = "center_decoder"

    classes: Annotated[Names, Field(min_length=1)]  # one for each heat map channel
    max_candidates: CandidateLimit = 500
    best_class: bool = False  # a cell offers only its best class, not each one
    min_score: Score | None = None  # replaces the user's score thresholds, as for proposals

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        class_ids, specs = class_numbers(network, self.classes), network.specs(inputs)
        found = [map_or_features([spec]).channels for spec in specs]
        wanted, iou = [len(self.classes), 2, 1, 3, 2], [1] if self.iou_rectifier else []
        if found not in (wanted + iou, [*wanted, 2, *iou]):
            raise ConfigError(
                f"its inputs have {found} channels; expected {wanted} (heat map, offset, z, size, "
                "rotation), then optionally 2 for velocity, then 1 for IoU if there is an "
                "iou_rectifier."
            )
        space = network.space
        if specs[0].rows:
            sites = sites_of(specs[0])
            width, pitch = sites.grid[2], np.multiply(space.voxel_size[:2], sites.stride[::-1])
        else:
            _, height, width = dense_shape(specs[0])
            pitch = np.multiply(space.voxel_size[:2], space.cells[:2]) / (width, height)
        decode = DecodeCenters(
            map_width=width,
            origin=(space.point_cloud_range[0], space.point_cloud_range[1]),
            pitch=tuple(pitch.tolist()),
            class_ids=class_ids,
            velocity=len(inputs) - len(iou) == 6,
            center_range=self.bounds(network),
            **{key: getattr(self, key) for key in CenterCode.model_fields},
        )
        select = SelectCandidates(
            max_candidates=self.max_candidates,
            class_ids=class_ids,
            best_class=self.best_class,
            min_score=self.min_score,
        )
        candidates = add_candidates(network, name, select, inputs[:1], inputs[1:])
        if not iou:
            return network.add(name, decode, candidates)
        rectified = network.add(f"{name}.unsorted", decode, candidates)
        return layer_type("merge_boxes")().add_to(network, name, rectified, prefix)


class DecodeCenters(CenterCode, Decode):
    """Turns the candidates' regressions into boxes. It keeps their order, even if it rescores."""

    type: ClassVar[str] = "decode_centers"

    class_ids: Annotated[tuple[int, ...], Field(min_length=1)]
    velocity: bool = False
    center_range: CenterRange = ()

    @property
    def channel_classes(self) -> tuple[int, ...]:
        return self.class_ids

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        self.check_lists(len(self.class_ids))
        self.check_inputs(inputs, 8 + 2 * self.velocity + bool(self.iou_rectifier))
        kind = BoxList(self.velocity, marked=bool(self.center_range or self.min_heading_norm))
        return {"boxes": box_spec(inputs[0].shape[0], kind)}

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        rows, cells, channels, scores, _ = inputs
        xy = self.places(cells) + rows[:, :2] * self.pitch
        centers = np.column_stack([xy, rows[:, 2]]).astype(np.float32)
        cos, sin = rows[:, [7, 6] if self.sine_first else [6, 7]].T
        counts = in_range(centers, self.center_range)
        if self.min_heading_norm:
            counts &= np.hypot(cos, sin) >= np.take(self.min_heading_norm, channels)
        if self.iou_rectifier:
            share = np.take(self.iou_rectifier, channels)
            scores = scores ** (1 - share) * np.clip((rows[:, -1] + 1) / 2, 0, 1) ** share
        clockwise, angle = self.convention == "second", np.arctan2(sin, cos)
        columns = [
            centers,
            np.exp(rows[:, [4, 3, 5] if clockwise else [3, 4, 5]]),
            wrap_yaw(-angle - np.pi / 2 if clockwise else angle),
            np.where(counts, scores, -1),
            np.take(self.class_ids, channels),
            rows[:, 8 : 8 + 2 * self.velocity],
        ]
        return [finite_rows(columns)]

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.box_decoding import kernels

        def by_class(values: tuple[float, ...]) -> Buffer | None:
            return gpu.constant(np.array(values, np.float32)) if values else None

        self.launch(
            gpu,
            kernels.decode_centers,
            inputs,
            outputs[0],
            class_ids=gpu.constant(np.array(self.class_ids, np.int32)),
            classes=len(self.class_ids),
            rectifiers=by_class(self.iou_rectifier),
            least_norms=by_class(self.min_heading_norm),
            RANGE=self.center_range,
            VELOCITY=self.velocity,
            SINE_FIRST=self.sine_first,
            CLOCKWISE=self.convention == "second",
        )
