"""Reads the parameter files of Autoware's lidar_centerpoint node, old or new."""

import math
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, ConfigDict, Field, NonNegativeInt

from pointdet.errors import ConfigError
from pointdet.importers.section import Numbers, Range, Section, Size, parse, refusal
from pointdet.settings import read_yaml

MAX_CANDIDATES, MAX_BOXES = 4096, 1024  # Autoware has no limits, but a GPU's buffers need some.
PEDESTRIAN = "PEDESTRIAN"

_GROUPS = ("model_params", "post_process_params", "densification_params")
_OF_ONE_MODEL = (
    "class_names",
    "point_cloud_range",
    "voxel_size",
    "downsample_factor",
    "encoder_in_feature_size",
)
_PLAIN, _WITH_INTENSITY = ("x", "y", "z", "time"), ("x", "y", "z", "intensity", "time")
_FEATURES = {9: _PLAIN, 10: _PLAIN, 11: _WITH_INTENSITY}  # by the encoder's inputs


class ThresholdTable(Section):
    """Score thresholds for bands of distance, which Autoware has given under two sets of keys."""

    limits: Numbers = Field(
        validation_alias=AliasChoices("upper_bounds", "distance_bin_upper_limits")
    )
    # A list for each class, or one flat list that has every class for one band after another.
    scores: dict[str, tuple[float, ...]] | tuple[float, ...] = Field(
        validation_alias=AliasChoices("thresholds", "min_confidence_scores")
    )


class Parameters(Section):
    """The node's parameters. Those for post-processing default to what Autoware ships."""

    model_config = ConfigDict(extra="ignore")  # The rest is for the node: paths, frames, timing.

    class_names: tuple[str, ...]
    point_cloud_range: Range
    voxel_size: Size
    downsample_factor: int
    max_voxel_size: int = 40_000
    point_feature_size: int | None = None
    encoder_in_feature_size: int | None = None
    has_variance: bool = False
    has_twist: bool = False
    num_past_frames: NonNegativeInt | None = None
    score_threshold: float = 0.35
    score_thresholds: tuple[float, ...] | ThresholdTable | None = None
    detection_score_thresholds: ThresholdTable | None = None
    yaw_norm_thresholds: tuple[float, ...] | None = None
    circle_nms_dist_threshold: float = 0.5
    iou_nms_search_distance_2d: float = 10.0
    iou_nms_threshold: float = 0.1
    iou_nms_target_class_names: Any = None  # Revisions that had it did not keep pedestrians apart.
    allow_remapping_by_area_matrix: tuple[bool, ...] = ()

    def thresholds(self) -> float | dict[str, float]:
        names, table = self.class_names, self.detection_score_thresholds or self.score_thresholds
        if table is None:
            return self.score_threshold
        limits, scores = (
            ((math.inf,), table) if isinstance(table, tuple) else (table.limits, table.scores)
        )
        if isinstance(scores, dict):
            rows = [scores.get(name, ()) for name in names]
        else:
            rows = [scores[index :: len(names)] for index in range(len(names))]
        bounds = [abs(bound) for bound in self.point_cloud_range]
        reach = math.hypot(max(bounds[0], bounds[3]), max(bounds[1], bounds[4]))
        used = 1 + sum(limit < reach for limit in limits)
        if any(len(row) != len(limits) for row in rows):
            raise ConfigError("its score thresholds must have a value for each class and distance.")
        if used > len(limits) or any(len(set(row[:used])) > 1 for row in rows):
            raise ConfigError(
                f"its score thresholds change with distance within the range's {reach:.0f} m, "
                "which is not supported. In a copy of the file, give each class one value."
            )
        return {name: row[0] for name, row in zip(names, rows, strict=True)}


def _merged(paths: list[Path]) -> dict[str, Any]:
    """Merges the files' parameters. Later files win, as in ROS, unless they are another model's."""
    data: dict[str, Any] = {}
    for path in paths:
        nodes, found = read_yaml(path), dict[str, Any]()
        for node in nodes.values() if isinstance(nodes, dict) else ():
            if isinstance(node, dict) and isinstance(keys := node.get("ros__parameters"), dict):
                for group in (keys, *map(keys.get, _GROUPS)):
                    found |= group if isinstance(group, dict) else {}
        for key in _OF_ONE_MODEL:
            if key in data and key in found and data[key] != found[key]:
                raise ConfigError(
                    f"{key} is {found[key]!r:.80} in {path.name}, but {data[key]!r:.80} in an "
                    "earlier file. Give only this model's parameter files."
                )
        data |= found
    return data


def describe_autoware(paths: list[Path], features: int) -> dict[str, Any]:
    """Returns the fields of a `Description`, for an encoder that takes `features` a point."""
    problems: list[str] = []
    if (given := parse(Parameters, _merged(paths), "", problems)) is None:
        raise refusal(problems, "The model's own are in its *ml_package.param.yaml. Give that too.")
    if given.encoder_in_feature_size not in (None, features) or features not in _FEATURES:
        raise ConfigError(
            f"the encoder takes {features} values a point, and encoder_in_feature_size is "
            f"{given.encoder_in_feature_size}; expected 9, 10 or 11 for both. Check that the files "
            "belong together."
        )
    if given.point_feature_size not in (None, own := len(_FEATURES[features])):
        raise ConfigError(
            f"point_feature_size is {given.point_feature_size}, but Autoware makes the {features} "
            f"values of this encoder from {own}. For another program's model, leave out the "
            "parameter files, and give the options that are then asked for."
        )
    if any(given.allow_remapping_by_area_matrix):
        raise ConfigError(
            "allow_remapping_by_area_matrix relabels boxes by their area, which is not supported. "
            "Leave out the class remapper's file, to get the network's own classes."
        )
    names = given.class_names
    norms = given.yaw_norm_thresholds or [0.0 if name == PEDESTRIAN else 0.3 for name in names]
    apart = PEDESTRIAN in names and given.iou_nms_target_class_names is None
    sweeps = {} if given.num_past_frames is None else {"sweeps": given.num_past_frames + 1}
    return sweeps | {
        "point_cloud_range": given.point_cloud_range,
        "voxel_size": given.voxel_size,
        "point_features": _FEATURES[features],
        "encoder_inputs": (),  # The node makes the usual ones, however the model was trained.
        "intensity_max": 255,
        "ground_z": 0,  # The node gets its points in base_link.
        "points_per_pillar": 32,  # fixed in the node's source, and not a parameter
        "max_pillars": given.max_voxel_size,
        "classes": names,
        "positions": ("heatmap", "reg", "height", "dim", "rot", "vel"),
        "stride": given.downsample_factor,
        "variances": given.has_variance,
        "velocity": given.has_twist,
        "score_threshold": given.thresholds(),
        "decoder": {
            "max_candidates": MAX_CANDIDATES,
            "best_class": True,
            "min_heading_norm": list(norms),
        },
        "suppression": [
            {"type": "circle_nms", "radius": given.circle_nms_dist_threshold}
            | {"max_boxes": MAX_BOXES},
            {"type": "fast_nms", "threshold": given.iou_nms_threshold}
            | {"max_distance": given.iou_nms_search_distance_2d}
            | ({"apart": [names.index(PEDESTRIAN)]} if apart else {}),
        ],
    }
