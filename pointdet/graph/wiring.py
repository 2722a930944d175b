"""Checks, for shape rules, that inputs belong together.

An input whose kind is None passes them. It comes from outside the graph, as in a saved TensorRT
plan, which was checked when it was built.
"""

from collections.abc import Sequence

from pointdet.errors import ConfigError, LimitError
from pointdet.graph.kinds import BoxList, Index, Sites
from pointdet.graph.layer import expect_inputs, expect_spec
from pointdet.graph.tensors import Rows, Spec

MAX_BOXES = 16384  # in one list


def expect_named(found: Spec, wanted: str) -> None:
    if found.kind is not None and found.name != wanted:
        raise ConfigError(
            f"it is given {found.name}; to go with its other inputs that must be {wanted}."
        )


def expect_count(found: Spec, of: Spec | None = None) -> None:
    """Checks that `found` is an int32 scalar, and the count of any variable axis of `of`."""
    if found != Spec((), "int32"):
        raise ConfigError(f"its input for the count is {found.dtype} {found}; expected int32 ().")
    if of is not None and of.rows:
        expect_named(found, of.rows.count)


def rows_of(features: Spec) -> tuple[Rows, int]:
    """Returns the variable axis and the channels of (rows, channels) features, sparse or not."""
    rows = features.shape[0] if len(features.shape) == 2 else None
    if not isinstance(rows, Rows) or features.dtype == "int32":
        advice = " A map becomes rows through map_cells." if features.is_map else ""
        raise ConfigError(
            f"its input {features.name!r} is {features.dtype} {features}; expected features "
            f"(rows, channels).{advice}"
        )
    return rows, features.channels


def sites_of(features: Spec) -> Sites:
    """Returns the sites that sparse features lie on, and refuses any other tensor."""
    if not isinstance(features.kind, Sites) or features.dtype == "int32":
        raise ConfigError(
            f"its input {features.name!r} has shape {features}; expected sparse features, as from "
            "voxel_generator or sparse_conv."
        )
    return features.kind


def expect_sites(rows: Spec, grid: Sequence[int] | None = None, **companions: Spec) -> None:
    """Checks that `rows` lie on sites of `grid`, and that each companion belongs to those sites.

    For example, `expect_sites(features, self.grid, occupancy=inputs[1], ranks=inputs[2])`.
    """
    if rows.kind is None:
        return
    if not isinstance(sites := rows.kind, Sites):
        raise ConfigError(f"its input {rows.name!r} does not lie on the sites of an earlier layer.")
    if grid is not None and tuple(grid) != sites.grid:
        raise ConfigError(f"grid is {tuple(grid)}, but {rows.name!r} lies on {sites.grid}.")
    for role, companion in companions.items():
        expect_named(companion, getattr(sites, role))


def expect_coords(
    coords: Spec, count: Spec, grid: Sequence[int] | None = None, **companions: Spec
) -> None:
    """Checks that `coords` and `count` are those of one set of sites, as `expect_sites` does."""
    expect_spec(coords, Spec((*coords.shape[:1], 4), "int32"), "the coords")
    expect_sites(coords, grid, coords=coords, **companions)
    expect_count(count, of=coords)


def axes_of(spec: Spec, axes: slice = slice(1)) -> tuple[int | str, ...]:
    """Returns some of a tensor's axes, by default its rows, as `Index.into` names them."""
    return tuple(dim.count if isinstance(dim, Rows) else dim for dim in spec.shape[axes])


def index_of(index: Spec, what: str) -> Index:
    """Returns the kind of an index tensor. `what` describes the expected one, for the error."""
    if index.kind is None:
        return Index(())
    if not isinstance(index.kind, Index):
        raise ConfigError(f"its input {index.name!r} is not {what}.")
    return index.kind


def expect_index(index: Spec, target: Spec, what: str, axes: slice = slice(1)) -> None:
    """Checks that `index` holds positions along the given `axes` of `target`."""
    if index_of(index, what).into not in ((), axes_of(target, axes)):
        raise ConfigError(
            f"its input {index.name!r} was made for another tensor than {target.name!r} {target}."
        )


def boxes_of(spec: Spec) -> BoxList:
    # Boxes can also be made from plain numbers, such as a constant's.
    numbers = not spec.rows and spec.dtype == "float32" and spec.sizes[1:] in ((9,), (11,))
    kind = BoxList(spec.sizes[1:] == (11,)) if spec.kind is None or numbers else spec.kind
    if not isinstance(kind, BoxList):
        raise ConfigError(f"its input has the shape {spec}; expected boxes, as from a decoder.")
    if spec.sizes[0] > MAX_BOXES:
        raise LimitError(
            f"its input may hold {spec.sizes[0]:,} boxes; the limit is {MAX_BOXES:,}. "
            "Lower max_candidates or max_boxes before it."
        )
    return kind


def counted_boxes(inputs: Sequence[Spec], *others: str) -> BoxList:
    """Checks that the inputs are boxes, their count and the `others`. Returns the boxes' kind."""
    # What is not boxes comes without a count, and that is the less helpful complaint.
    kinds = [boxes_of(spec) for spec in inputs[:1]]
    expect_inputs(inputs, "boxes", "count", *others)
    expect_count(inputs[1], of=inputs[0])
    return kinds[0]


def box_spec(rows: int | Rows, kind: BoxList) -> Spec:
    return Spec((rows, kind.columns), "float32", kind)
