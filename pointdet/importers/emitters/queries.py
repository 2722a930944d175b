"""Emits TransFusion's head: queries from a heat map, a decoder layer, and a box for each query."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pointdet.errors import ConfigError
from pointdet.importers.emitters.draft import Draft, Entry, literal, unless_default
from pointdet.importers.emitters.heads import Branch, Hidden

# The classes whose every cell is a peak. Both frameworks have these numbers in their code.
_CROWDED = {"nuScenes": (8, 9), "Waymo": (1, 2)}
_BRANCH = {"depth": 1, "hidden": 64, "bias": False, "conv": "0", "norm": "1"}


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
    """Adds the branches and `boxes`. `branches` go by weight name, in query_decoder's order."""
    conv, norm = hidden.parts
    for key, branch in branches.items():
        shape = {"depth": branch.depth, "hidden": hidden.channels, "bias": hidden.bias}
        entry: Entry = {"name": key, "type": "query_branch", "inputs": "refined"}
        entry |= {"weights": f"{weights}.{key}", "channels": branch.channels or len(draft.classes)}
        draft.add(entry | unless_default(_BRANCH, **shape, conv=conv, norm=norm))
    draft.add(
        {"name": "decoded", "type": "query_decoder", "inputs": ["peaks.cells", *branches]}
        | {"center_range": center_range},
        {"name": "confident", "type": "threshold_boxes"},
        {"name": "boxes", "type": "merge_boxes"},
    )
