"""What the modules of an OpenPCDet model share: the layers so far, and the options of NMS."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from pointdet.errors import ConfigError
from pointdet.importers.emitters.draft import Draft, Entry
from pointdet.importers.emitters.heads import class_nms, rotated_nms
from pointdet.importers.openpcdet.points import Data
from pointdet.importers.section import Section

Value = TypeVar("Value")


def each_class(key: str, values: Value | Sequence[Value], classes: int) -> list[Value]:
    """Returns an option's value for each class. As in OpenPCDet, further values are ignored."""
    if not isinstance(values, Sequence) or len(values) < classes:
        raise ConfigError(
            f"{key} is {values!r:.80}; expected a number for each of {classes} classes."
        )
    return list(values[:classes])


class Nms(Section):
    MULTI_CLASSES_NMS: bool = False
    NMS_TYPE: Literal["nms_gpu"]
    NMS_THRESH: float
    NMS_PRE_MAXSIZE: int
    NMS_POST_MAXSIZE: int

    def entry(self, classes: int = 1) -> Entry:
        """Returns the NMS entry for boxes of that many classes."""
        most = self.NMS_POST_MAXSIZE
        if self.MULTI_CLASSES_NMS and classes > 1:
            return class_nms(self.NMS_THRESH, most * classes, max_per_class=most)
        return rotated_nms(self.NMS_THRESH, most)


class HeadNms(Section):
    """A centre head's NMS_CONFIG, whose numbers may be lists by class."""

    inert = "MULTI_CLASSES_NMS"  # centre heads never read it
    NMS_TYPE: Literal["nms_gpu", "class_specific_nms"]
    NMS_THRESH: float | tuple[float, ...]
    NMS_PRE_MAXSIZE: int | tuple[int, ...]
    NMS_POST_MAXSIZE: int | tuple[int, ...]

    def check_room(self, candidates: int) -> None:
        sizes = self.NMS_PRE_MAXSIZE
        if any(size < candidates for size in ([sizes] if isinstance(sizes, int) else sizes)):
            raise ConfigError(
                "NMS_PRE_MAXSIZE is below MAX_OBJ_PER_SAMPLE, which is not supported. Make them "
                "equal."
            )

    def entry(self) -> Entry:
        if isinstance(self.NMS_THRESH, tuple) or isinstance(self.NMS_POST_MAXSIZE, tuple):
            raise ConfigError(
                "NMS_CONFIG has lists by class; expected single numbers, unless with "
                "class_specific_nms or IOU_BRANCH."
            )
        return rotated_nms(self.NMS_THRESH, self.NMS_POST_MAXSIZE)

    def by_class(self, classes: int, max_boxes: int | None = None) -> Entry:
        """Returns an entry for NMS within each class. `max_boxes` replaces NMS_POST_MAXSIZE."""
        thresholds: list[float] = each_class("NMS_THRESH", self.NMS_THRESH, classes)
        if max_boxes is not None:
            return class_nms(thresholds, max_boxes)
        limits: list[int] = each_class("NMS_POST_MAXSIZE", self.NMS_POST_MAXSIZE, classes)
        return class_nms(thresholds, sum(limits), max_per_class=limits)


class PostProcessing(Section):
    """MODEL.POST_PROCESSING, which a centre head ignores in favour of its own."""

    inert = "RECALL_THRESH_LIST EVAL_METRIC MULTI_CLASSES_NMS"
    SCORE_THRESH: float | None = None
    OUTPUT_RAW_SCORE: Literal[False] = False
    NMS_CONFIG: Nms | None = None


class Module(Section):
    """The options of one of MODEL's modules, which can add the layers that they describe."""

    NAME: str

    @abstractmethod
    def emit(self, model: "Translation") -> None: ...


@dataclass(kw_only=True)
class Translation(Draft):
    data: Data
    post: PostProcessing
    modules: dict[str, Module]  # by key, such as VFE, in the order that they run
    # The layers that later modules may read, by OpenPCDet's names for them, such as x_conv3.
    features: dict[str, str] = field(default_factory=dict)
