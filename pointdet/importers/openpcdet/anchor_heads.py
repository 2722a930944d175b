"""OpenPCDet's AnchorHeadSingle, and AnchorHeadMulti, which has a head for each group of classes."""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, StringConstraints

from pointdet.errors import ConfigError, WeightsError
from pointdet.importers.emitters.draft import Entry, literal, unless_default
from pointdet.importers.emitters.heads import (
    anchor,
    anchor_count,
    anchor_decoder,
    anchor_maps,
    prediction,
)
from pointdet.importers.openpcdet.translation import Module, Nms, Translation
from pointdet.importers.section import Depth, Numbers, Section
from pointdet.weights.names import StoredNames

Regression = Annotated[str, StringConstraints(pattern=r"^\w{1,40}:\d{1,2}$")]  # name:channels


class Anchors(Section):
    inert = "class_name matched_threshold unmatched_threshold"
    anchor_sizes: Annotated[tuple[tuple[float, float, float], ...], Field(max_length=64)]
    anchor_rotations: Annotated[Numbers, Field(max_length=64)]
    anchor_bottom_heights: tuple[float]
    align_center: bool = False
    feature_map_stride: float

    @property
    def entries(self) -> list[Entry]:
        bottom = self.anchor_bottom_heights[0]
        return [anchor(size, bottom, self.anchor_rotations) for size in self.anchor_sizes]


class BoxCoder(Section):
    code_size: Literal[7, 9] = 7
    encode_angle_by_sincos: bool = False


class AnchorTargets(Section):
    refused = ""  # The others serve training alone.
    BOX_CODER: Literal["ResidualCoder"]
    BOX_CODER_CONFIG: BoxCoder = BoxCoder()


class AnchorOptions(Module):
    """The options and layers that the single and the multiple anchor head share."""

    inert = "LOSS_CONFIG"
    CLASS_AGNOSTIC: bool = False
    USE_DIRECTION_CLASSIFIER: bool | None = None  # OpenPCDet takes False, too, to mean yes
    DIR_OFFSET: float = 0.78539
    DIR_LIMIT_OFFSET: float = 0.0
    NUM_DIR_BINS: PositiveInt = 2
    ANCHOR_GENERATOR_CONFIG: Annotated[tuple[Anchors, ...], Field(min_length=1)]
    TARGET_ASSIGNER_CONFIG: AnchorTargets

    @property
    def bins(self) -> int:
        return 0 if self.USE_DIRECTION_CLASSIFIER is None else self.NUM_DIR_BINS

    @property
    def code_size(self) -> int:
        coder = self.TARGET_ASSIGNER_CONFIG.BOX_CODER_CONFIG
        return coder.code_size + (1 if coder.encode_angle_by_sincos else 0)

    def start(self, model: Translation) -> Nms:
        """Checks the options against the model so far, and sets its score threshold."""
        post, groups = model.post, self.ANCHOR_GENERATOR_CONFIG
        if post.NMS_CONFIG is None or post.SCORE_THRESH is None:
            raise ConfigError("MODEL.POST_PROCESSING needs SCORE_THRESH and NMS_CONFIG.")
        if self.CLASS_AGNOSTIC and len(model.classes) > 1:
            raise ConfigError("CLASS_AGNOSTIC is True, which is supported for one class only.")
        if len({group.align_center for group in groups}) > 1:
            raise ConfigError("align_center differs between anchors; supported: one value for all.")
        for group in groups:
            model.check_stride("feature_map_stride", group.feature_map_stride)
        model.settings["score_threshold"] = post.SCORE_THRESH
        return post.NMS_CONFIG

    def add_maps(
        self,
        model: Translation,
        source: str,
        weights: str,
        anchors: Sequence[Entry],
        classes: int,
        prefix: str = "",
    ) -> list[str]:
        return anchor_maps(
            model,
            source,
            [f"{weights}.conv_{key}" for key in ("cls", "box", "dir_cls")],
            anchors,
            classes=classes,
            code_size=self.code_size,
            direction_bins=self.bins,
            prefix=prefix,
        )

    def add_decoder(
        self,
        model: Translation,
        maps: Sequence[str],
        anchors: Sequence[Entry],
        nms: Nms,
        name: str = "decoded",
        classes: Sequence[str] = (),
    ) -> None:
        coder = self.TARGET_ASSIGNER_CONFIG.BOX_CODER_CONFIG
        options = unless_default(
            {"classes": [], "per_class": False, "sincos": False, "velocity": False},
            classes=list(map(literal, classes)),
            per_class=nms.MULTI_CLASSES_NMS,
            sincos=coder.encode_angle_by_sincos,
            velocity=coder.code_size == 9,
        )
        anchor_decoder(
            model,
            maps,
            anchors,
            name,
            **options,
            max_candidates=nms.NMS_PRE_MAXSIZE,
            placement="centers" if self.ANCHOR_GENERATOR_CONFIG[0].align_center else "ends",
            direction_bins=self.bins,
            direction_offset=self.DIR_OFFSET,
            direction_limit_offset=self.DIR_LIMIT_OFFSET,
        )


class AnchorHead(AnchorOptions):
    USE_MULTIHEAD: Literal[False] = False

    def emit(self, model: Translation) -> None:
        nms = self.start(model)
        anchors = [entry for group in self.ANCHOR_GENERATOR_CONFIG for entry in group.entries]
        maps = self.add_maps(model, model.last, "dense_head", anchors, len(model.classes))
        self.add_decoder(model, maps, anchors, nms)
        model.add({"name": "boxes"} | nms.entry(len(model.classes)))


class Group(Section):
    HEAD_CLS_NAME: Annotated[tuple[str, ...], Field(min_length=1)]


class Branches(Section):
    NUM_MIDDLE_CONV: Depth
    NUM_MIDDLE_FILTER: int
    REG_LIST: Annotated[tuple[Regression, ...], Field(min_length=1, max_length=16)]

    @property
    def block(self) -> Entry:
        """The YAML block of a branch: hidden convolutions with norm and ReLU, then a plain one."""
        convs = [3 * index for index in range(self.NUM_MIDDLE_CONV)]
        hidden = {"type": "conv_bn_relu", "weights": "$weights.$conv", "norm": "$weights.$norm"}
        repeat = {"conv": convs, "norm": [conv + 1 for conv in convs]}
        last = {"type": "conv", "weights": f"$weights.{3 * len(convs)}", "channels": "$channels"}
        layers = [
            hidden | {"channels": self.NUM_MIDDLE_FILTER, "eps": 1e-5, "repeat": repeat},
            last | {"padding": 1, "bias": True},
        ]
        return {"parameters": {"channels": None}, "layers": layers}


class MultiHead(AnchorOptions):
    USE_MULTIHEAD: Literal[True]
    SEPARATE_MULTIHEAD: bool = False  # a head scores only its own classes
    SHARED_CONV_NUM_FILTER: int | None = None
    RPN_HEAD_CFGS: Annotated[tuple[Group, ...], Field(min_length=1, max_length=64)]
    SEPARATE_REG_CONFIG: Branches | None = None

    @property
    def bins(self) -> int:
        return self.NUM_DIR_BINS if self.USE_DIRECTION_CLASSIFIER else 0

    def emit(self, model: Translation) -> None:
        nms, groups = self.start(model), iter(self.ANCHOR_GENERATOR_CONFIG)
        names = [label for head in self.RPN_HEAD_CFGS for label in head.HEAD_CLS_NAME]
        each_once = sorted(names) == sorted(model.classes)
        if not each_once or len(names) != len(self.ANCHOR_GENERATOR_CONFIG):
            raise ConfigError(
                "RPN_HEAD_CFGS must give each of CLASS_NAMES to one head, and "
                "ANCHOR_GENERATOR_CONFIG must have an item for each."
            )
        if self.SEPARATE_MULTIHEAD and not nms.MULTI_CLASSES_NMS:
            raise ConfigError("SEPARATE_MULTIHEAD needs MULTI_CLASSES_NMS, in OpenPCDet too.")
        if self.SHARED_CONV_NUM_FILTER is not None:
            entry = {"name": "shared", "type": "dense", "weights": "dense_head.shared_conv"}
            model.add(entry | {"channels": self.SHARED_CONV_NUM_FILTER})
        source, all_maps, all_anchors = model.last, [], []
        for index, head in enumerate(self.RPN_HEAD_CFGS):
            # The heads take the anchors in turn, whatever class_name these have.
            own = islice(groups, len(head.HEAD_CLS_NAME))
            anchors = [entry for group in own for entry in group.entries]
            name, weights = f"head{index}", f"dense_head.rpn_heads.{index}"
            classes = _classes(model, weights, head) if self.SEPARATE_MULTIHEAD else model.classes
            maps = self._head_maps(model, source, weights, anchors, len(classes), f"{name}.")
            if self.SEPARATE_MULTIHEAD:
                self.add_decoder(model, maps, anchors, nms, f"{name}.decoded", classes)
                model.add({"name": name} | nms.entry(len(classes)))
            all_maps.append(maps)
            all_anchors += anchors
        if self.SEPARATE_MULTIHEAD:
            heads = [f"head{index}" for index in range(len(all_maps))]
            model.add({"name": "boxes", "type": "merge_boxes", "inputs": heads})
            return
        joined = dict(zip(("cls", "box", "dir"), zip(*all_maps, strict=True), strict=False))
        model.add(*({"name": key, "type": "concat", "inputs": joined[key]} for key in joined))
        self.add_decoder(model, list(joined), all_anchors, nms)
        model.add({"name": "boxes"} | nms.entry(len(model.classes)))

    def _head_maps(
        self,
        model: Translation,
        source: str,
        weights: str,
        anchors: Sequence[Entry],
        classes: int,
        prefix: str,
    ) -> list[str]:
        if self.USE_DIRECTION_CLASSIFIER is False:  # OpenPCDet makes the layer, and never reads it.
            model.ignored.append(f"{weights}.conv_dir_cls.")
        if (branches := self.SEPARATE_REG_CONFIG) is None:
            return self.add_maps(model, source, weights, anchors, classes, prefix)
        model.blocks["branch"], count = branches.block, anchor_count(anchors)

        def branch(name: str, key: str, width: int) -> str:
            entry = {"name": prefix + name, "type": "branch", "inputs": source}
            model.add(entry | {"weights": f"{weights}.{key}", "channels": count * width})
            return model.last

        maps = [branch("cls", "conv_cls", classes), f"{prefix}box"]
        # OpenPCDet reads the joined channels anchor by anchor, whatever the branches are called.
        parts = [
            branch(f"box.{name}", f"conv_box.conv_{name}", int(width))
            for name, width in (item.split(":") for item in branches.REG_LIST)
        ]
        model.add({"name": maps[1], "type": "concat", "inputs": parts})
        if self.bins:
            key = f"{weights}.conv_dir_cls"
            maps.append(prediction(model, f"{prefix}dir", source, key, count * self.bins))
        return maps


def _classes(model: Translation, weights: str, head: Group) -> Sequence[str]:
    """Returns a head's classes. The checkpoint's class numbers, from 1, override the config."""
    name = f"{weights}.head_label_indices"
    if (stored := StoredNames(model.tensors).find(name)) is None:
        return head.HEAD_CLS_NAME
    numbers = model.tensors[stored].ravel().tolist()
    known: dict[float, str] = dict(enumerate(model.classes, 1))
    if len(numbers) != len(head.HEAD_CLS_NAME) or not known.keys() >= set(numbers):
        raise WeightsError(
            f"{name} is {numbers[:20]}; expected {len(head.HEAD_CLS_NAME)} class numbers from 1 to "
            f"{len(known)}. Check that the two files belong together."
        )
    return [known[number] for number in numbers]
