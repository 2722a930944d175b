"""Emits anchor, centre and TransFusion heads, their decoders, and non-maximum suppression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pointdet.errors import ConfigError
from pointdet.importers.emitters.draft import Draft, Entry, literal, unless_default

# The classes whose every cell is a peak. Both frameworks have these numbers in their code.
_CROWDED = {"nuScenes": (8, 9), "Waymo": (1, 2)}
_QUERY_BRANCH = {"depth": 1, "hidden": 64, "bias": False, "conv": "0", "norm": "1"}


def anchor(size: Sequence[float], bottom: float, rotations: Sequence[float]) -> Entry:
    """Returns an item of a decoder's `anchors`. `size` is length, width and height in metres."""
    return {"size": size, "z": round(bottom + size[2] / 2, 9), "rotations": rotations}


def anchor_count(anchors: Sequence[Entry]) -> int:
    """Returns how many anchors stand on each cell."""
    return sum(len(entry["rotations"]) for entry in anchors)


def prediction(draft: Draft, name: str, source: str, weights: str, channels: int) -> str:
    """Adds a 1x1 convolution with a bias, and returns its name."""
    entry = {"name": name, "type": "conv", "inputs": source, "weights": weights}
    draft.add(entry | {"channels": channels, "kernel": 1, "bias": True})
    return name


def anchor_maps(
    draft: Draft,
    source: str,
    weights: Sequence[str],
    anchors: Sequence[Entry],
    *,
    classes: int,
    code_size: int = 7,
    direction_bins: int = 2,
    prefix: str = "",
) -> list[str]:
    """Adds the maps `cls`, `box` and, if there are bins, `dir`. `weights` has their prefixes."""
    maps = zip(("cls", "box", "dir"), weights, (classes, code_size, direction_bins), strict=True)
    return [
        prediction(draft, prefix + name, source, key, anchor_count(anchors) * width)
        for name, key, width in maps
        if width
    ]


def anchor_decoder(
    draft: Draft,
    maps: Sequence[str],
    anchors: Sequence[Entry],
    name: str = "decoded",
    **fields: Any,
) -> None:
    draft.add(
        {"name": name, "type": "anchor_decoder", "inputs": maps, **fields, "anchors": anchors}
    )


@dataclass(frozen=True)
class Hidden:
    """The shape of a head's hidden convolutions, each of which has a batch norm and a ReLU."""

    channels: int
    bias: bool
    eps: float
    parts: tuple[str, str] = ("0", "1")  # the convolution's and the norm's names under its prefix
    sparse_kernel: int | None = None  # for a head on 2D sparse features, and not on a map

    def entry(self, weights: str) -> Entry:
        conv, norm = (f"{weights}.{part}" for part in self.parts)
        entry: Entry = {"type": "conv_bn_relu", "weights": conv, "norm": norm}
        if self.sparse_kernel:
            entry |= {"type": "submanifold_bn_relu", "kernel": [self.sparse_kernel] * 2}
        return entry | {"channels": self.channels, "bias": self.bias, "eps": self.eps}


@dataclass(frozen=True)
class Branch:
    depth: int  # hidden convolutions before the last one
    channels: int | None = None  # None for the heat map, which has one for each class


def shared_conv(draft: Draft, weights: str, hidden: Hidden) -> None:
    draft.add({"name": "shared"} | hidden.entry(weights))


def center_tasks(
    draft: Draft,
    weights: str,
    tasks: Sequence[Sequence[str]],
    branches: Mapping[str, Branch],
    hidden: Hidden,
    decoder: Entry,
    nms: Entry | None,
    *,
    final_kernel: int = 3,
    each: Sequence[Entry] = (),
    name: str = "boxes",
) -> None:
    """Adds a centre head whose task N detects `tasks[N]`, with the weights under `weights`.N.

    `branches` are keyed by their weights' names, in the order of the decoder's inputs. `decoder`
    has further fields of center_decoder, and `nms` is any layer after it. A value such as
    "$radius" in those two is taken from `each`, which then has an item for each task.
    """
    last: Entry = {"type": "conv", "weights": "$weights.$depth", "channels": "$channels"}
    if hidden.sparse_kernel:
        last |= {"type": "submanifold_conv", "kernel": [final_kernel] * 2, "bias": True}
    else:
        last |= {"kernel": final_kernel, "padding": final_kernel // 2, "bias": True}
    draft.blocks["branch"] = {
        "parameters": dict.fromkeys(("channels", "depth")),
        "layers": [hidden.entry("$weights.$i") | {"repeat": "$depth"}, last],
    }
    maps = [
        {"name": f"$name.{key}", "type": "branch", "inputs": "$input", "weights": f"$weights.{key}"}
        | {"depth": branch.depth}
        | {"channels": "$class_count" if branch.channels is None else branch.channels}
        for key, branch in branches.items()
    ]
    decoding = {"name": "$name.decoded", "type": "center_decoder"}
    inputs = {"inputs": [layer["name"] for layer in maps], "classes": "$classes"}
    ending = [{"name": "$name.nms"} | nms] if nms else []
    draft.blocks["task"] = {
        "parameters": dict.fromkeys(("classes", "class_count", *(each[0] if each else ()))),
        "layers": [*maps, decoding | inputs | decoder, *ending],
    }
    source, names = draft.last, [f"task{index}" for index in range(len(tasks))]
    for index, labels in enumerate(tasks):
        draft.add(
            {"name": names[index], "type": "task", "inputs": source}
            | {"weights": f"{weights}.{index}", "classes": list(map(literal, labels))}
            | {"class_count": len(labels), **(each[index] if each else {})}
        )
    draft.add({"name": name, "type": "merge_boxes", "inputs": names})


def rotated_nms(threshold: float, max_boxes: int, **fields: Any) -> Entry:
    """Returns an entry for NMS across classes. It has no name, since it may go in a block."""
    return {"type": "rotated_nms", "threshold": threshold, "max_boxes": max_boxes, **fields}


def class_nms(threshold: float | Sequence[float], max_boxes: int, **fields: Any) -> Entry:
    """Returns an entry for NMS within each class. `max_boxes` is for all classes together."""
    return {"type": "class_nms", "threshold": threshold, "max_boxes": max_boxes, **fields}


def heat_queries(
    draft: Draft, weights: str, hidden: Hidden, count: int, kernel: int, dataset: str
) -> None:
    """Adds the layers `shared`, `peaks` and `queries`. `weights` is the head's prefix."""
    crowded = _CROWDED.get(dataset, ())
    if max(crowded, default=0) >= len(draft.classes):
        raise ConfigError(
            f"the head's dataset is {dataset}, which needs {max(crowded) + 1} classes; the model "
            f"has {len(draft.classes)}."
        )
    if len(set(draft.voxel_grid[:2])) > 1:
        raise ConfigError(
            "the TransFusion head's map is not square. It was then trained with mixed-up cell "
            "positions, which is not supported."
        )
    conv = {"type": "conv", "padding": 1, "bias": True}
    heat, labels = f"{weights}.heatmap_head", [literal(draft.classes[one]) for one in crowded]
    draft.include.append("transfusion")
    draft.add(
        {
            "name": "shared",
            **conv,
            "weights": f"{weights}.shared_conv",
            "channels": hidden.channels,
        },
        replace(hidden, parts=("conv", "bn")).entry(f"{heat}.0"),
        {"name": "heat", **conv, "weights": f"{heat}.1", "channels": len(draft.classes)},
        {"name": "peaks", "type": "heat_peaks", "inputs": ["heat", "shared"], "count": count}
        | unless_default({"kernel": 3, "crowded": []}, kernel=kernel, crowded=labels),
        {"name": "queries", "type": "class_embedding", "inputs": ["peaks", "peaks.channels"]}
        | {"weights": f"{weights}.class_encoding"},
    )


def decoder_layer(
    draft: Draft, weights: str, channels: int, heads: int, hidden: int, **options: str
) -> None:
    """Adds the transformer layer `refined`. `options` name its activation and its parts."""
    draft.add(
        {"name": "refined", "type": "decoder_layer", "inputs": ["queries", "peaks.cells", "shared"]}
        | {"weights": weights, "channels": channels, "heads": heads, "hidden": hidden, **options}
    )


def query_boxes(
    draft: Draft,
    weights: str,
    branches: Mapping[str, Branch],
    hidden: Hidden,
    center_range: Sequence[float],
) -> None:
    """Adds the branches and `boxes`. `branches` maps weight names, in query_decoder's order."""
    conv, norm = hidden.parts
    for key, branch in branches.items():
        shape = {"depth": branch.depth, "hidden": hidden.channels, "bias": hidden.bias}
        entry: Entry = {"name": key, "type": "query_branch", "inputs": "refined"}
        entry |= {"weights": f"{weights}.{key}", "channels": branch.channels or len(draft.classes)}
        draft.add(entry | unless_default(_QUERY_BRANCH, **shape, conv=conv, norm=norm))
    draft.add(
        {"name": "decoded", "type": "query_decoder", "inputs": ["peaks.cells", *branches]}
        | {"center_range": center_range},
        {"name": "confident", "type": "threshold_boxes"},
        {"name": "boxes", "type": "merge_boxes"},
    )
