"""Anchor heads, as in SECOND and PointPillars."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from pointdet.boxes import wrap_yaw
from pointdet.errors import ConfigError
from pointdet.graph import Arrays, BoxList, Buffers, Gpu, LayerType, Network, Spec, Weights
from pointdet.graph.layer import Width, dense_shape
from pointdet.graph.wiring import box_spec
from pointdet.layers.primitives.candidates import CandidateLimit, Score, SelectCandidates
from pointdet.plugins.box_decoding.common import (
    Decode,
    add_candidates,
    class_numbers,
    finite_rows,
)
from pointdet.settings import Names, Settings


class Anchor(Settings):
    size: tuple[PositiveFloat, PositiveFloat, PositiveFloat]  # length, width, height
    z: float  # of the centre
    rotations: Annotated[tuple[float, ...], Field(min_length=1, max_length=64)] = (0, 1.57)


class Heading(LayerType):
    """The fields that say how an anchor head gives a box's heading."""

    # second.pytorch and Det3D regress (width, length, height) and turn clockwise from -y.
    convention: Literal["openpcdet", "second"] = "openpcdet"
    direction_bins: Annotated[int, Field(ge=0, le=16)] = 2  # 0 if there is no such input
    # Whether the direction bin picks the angle's `period` or its `sign`.
    direction_rule: Literal["period", "sign"] = "period"
    direction_offset: float = 0.78539  # OpenPCDet's DIR_OFFSET
    direction_limit_offset: float = 0.0  # OpenPCDet's DIR_LIMIT_OFFSET

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        if self.direction_rule == "sign" and self.direction_bins not in (0, 2):
            raise ValueError(f"direction_bins is {self.direction_bins}; the sign rule needs 2")
        return self

    def yaws(self, angle: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Returns the yaws that regressed angles and their direction bins stand for."""
        if self.direction_bins and self.direction_rule == "sign":
            angle = angle + np.pi * ((angle > 0) != (direction == 1))
        elif self.direction_bins:
            period = 2 * np.pi / self.direction_bins
            turns = np.floor((angle - self.direction_offset) / period + self.direction_limit_offset)
            angle = angle + (direction - turns) * period
        return wrap_yaw(-angle - np.pi / 2 if self.convention == "second" else angle)

    @property
    def heading_constants(self) -> dict[str, Any]:
        return {
            "CLOCKWISE": self.convention == "second",
            "BINS": self.direction_bins,
            "BY_SIGN": self.direction_rule == "sign",
            "OFFSET": self.direction_offset,
            "LIMIT_OFFSET": self.direction_limit_offset,
        }


class BoxCode(Heading):
    """The fields that describe a code: x, y, z, three log sizes, the angle and any velocity."""

    sincos: bool = False  # the angle is two numbers, added to the anchor's cosine and sine
    velocity: bool = False  # an anchor's code ends in vx and vy

    @property
    def code_size(self) -> int:
        return (8 if self.sincos else 7) + (2 if self.velocity else 0)


class AnchorDecoder(BoxCode):
    """Decodes an anchor head into the best boxes that reach the score threshold.

    Inputs: the class, box and direction maps, then optionally a predicted IoU map.
    """

    type: ClassVar[str] = "anchor_decoder"

    anchors: Annotated[tuple[Anchor, ...], Field(min_length=1)]
    placement: Literal["ends", "centers"] = "ends"  # from end to end of the range, or mid-cell
    # Min x, y and max x, y that the anchors span, if not the voxel generator's range.
    anchor_range: tuple[float, float, float, float] | None = None
    classes: Names = ()  # the classes that the head scores, in order, if not all of the model's
    max_candidates: CandidateLimit = 4096
    per_class: bool = False  # an anchor offers every class, and each class has `max_candidates`
    min_score: Score | None = None  # replaces the user's score thresholds, as for proposals

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        anchors = [(*one.size, one.z, turn) for one in self.anchors for turn in one.rotations]
        class_ids = class_numbers(network, self.classes or network.classes)
        if not (classes := len(class_ids)):
            raise ConfigError("the model has no `classes`. List them at the top level.")
        widths = [classes, self.code_size]
        if self.direction_bins:
            widths.append(self.direction_bins)
        shapes = [dense_shape(spec) for spec in network.specs(inputs)]
        wanted = [width * len(anchors) for width in widths]
        if [shape[0] for shape in shapes] not in (wanted, [*wanted, len(anchors)]):
            raise ConfigError(
                f"its inputs have {[shape[0] for shape in shapes]} channels; {len(anchors)} "
                f"anchors a cell and {classes} classes need {wanted} (class, box, direction)."
            )
        bounds = np.reshape(self.anchor_range or network.space.point_cloud_range, (2, -1))[:, :2]
        if (bounds[0] >= bounds[1]).any():
            raise ConfigError("anchor_range holds nothing; expected min x, y and max x, y.")
        cells, ends = np.array(shapes[0][:0:-1]), self.placement == "ends"  # cells in x and y
        pitch = (bounds[1] - bounds[0]) / np.maximum(cells - 1 if ends else cells, 1)
        select = SelectCandidates(
            max_candidates=self.max_candidates,
            class_ids=class_ids,
            best_class=not self.per_class,
            min_score=self.min_score,
            per_class=self.per_class,
        )
        logits = [inputs[0], *inputs[len(widths) :]]
        decode = DecodeAnchors(
            map_width=shapes[0][2],
            origin=tuple(bounds[0] + (0 if ends else pitch / 2)),
            pitch=tuple(pitch),
            anchors=tuple(np.ravel(anchors)),
            classes=classes,
            class_ids=() if class_ids == tuple(range(classes)) else class_ids,
            iou=len(logits) > 1,
            **{key: getattr(self, key) for key in BoxCode.model_fields},
        )
        return network.add(name, decode, add_candidates(network, name, select, logits, inputs[1:]))


class DecodeAnchors(BoxCode, Decode):
    """Turns the candidates' regressions and anchors into boxes.

    With `iou`, a second output has four columns for weighted NMS: the quality (IoU + 1) / 2, the
    squared distance from the anchor, the angle before the direction is applied, and the direction
    bin.
    """

    type: ClassVar[str] = "decode_anchors"

    anchors: tuple[float, ...]  # length, width, height, z and rotation of each
    classes: Width
    iou: bool = False
    class_ids: tuple[NonNegativeInt, ...] = ()  # the model's numbers for them, if not 0, 1, 2...

    @property
    def _labels(self) -> tuple[int, ...]:
        return self.class_ids or tuple(range(self.classes))

    @property
    def channel_classes(self) -> tuple[int, ...]:
        return self._labels * (len(self.anchors) // 5)

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        if not self.anchors or len(self.anchors) % 5:
            raise ConfigError(f"anchors has {len(self.anchors)} numbers; expected 5 for each.")
        if len(self._labels) != self.classes:
            raise ConfigError(f"class_ids is {self.class_ids}; expected {self.classes} numbers.")
        width = self.code_size + self.direction_bins + self.iou
        self.check_inputs(inputs, len(self.anchors) // 5 * width)
        outputs = {"boxes": box_spec(inputs[0].shape[0], BoxList(self.velocity))}
        return outputs | ({"details": Spec((inputs[0].shape[0], 4), "float32")} if self.iou else {})

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        rows, cells, channels, scores, _ = inputs
        which, labels = np.divmod(channels, self.classes)
        anchors = np.reshape(self.anchors, (-1, 5))
        count, anchor, bins = len(anchors), anchors[which], self.direction_bins

        def columns(first: int, width: int) -> np.ndarray:
            return np.take_along_axis(rows, first + which[:, None] * width + np.arange(width), 1)

        size = self.code_size
        codes = columns(0, size)
        shift = codes[:, :2] * np.hypot(anchor[:, :1], anchor[:, 1:2])
        z = anchor[:, 3] + codes[:, 2] * anchor[:, 2]
        order = [4, 3, 5] if self.convention == "second" else [3, 4, 5]
        sizes = anchor[:, :3] * np.exp(codes[:, order])
        turn = anchor[:, 4]
        if self.sincos:
            angle = np.arctan2(codes[:, 7] + np.sin(turn), codes[:, 6] + np.cos(turn))
        else:
            angle = codes[:, 6] + turn
        direction = columns(size * count, bins).argmax(1) if bins else np.zeros(len(rows))
        yaws = self.yaws(angle, direction)
        box = [self.places(cells) + shift, z, sizes, yaws, scores, np.take(self._labels, labels)]
        outputs = [finite_rows([*box, codes[:, 7 + self.sincos :]])]
        if self.iou:
            quality = (columns((size + bins) * count, 1) + 1) / 2
            outputs.append(finite_rows([quality, (shift**2).sum(1), angle, direction]))
        return outputs

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        from pointdet.plugins.box_decoding import kernels

        self.launch(
            gpu,
            kernels.decode_anchors,
            inputs,
            outputs[0],
            anchors=gpu.constant(np.array(self.anchors, np.float32)),
            class_ids=gpu.constant(np.array(self._labels, np.int32)),
            details=outputs[1] if len(outputs) > 1 else None,
            ANCHORS=len(self.anchors) // 5,
            CLASSES=self.classes,
            SINCOS=self.sincos,
            VELOCITY=self.velocity,
            **self.heading_constants,
        )
