"""Emits sparse backbones, the bird's-eye map, SECOND's dense backbone and its neck.

Every convolution has a batch norm and a ReLU. A sparse emitter's `options` are its block's
parameters, such as `kernel`, `padding`, `bias` and `eps`, or a `name`.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from pointdet.importers.emitters.draft import Draft, Entry, unless_default

EPS = 0.001  # the batch norms' in the shipped blocks
_LEVEL = {
    "first": 1,
    "first_norm": 2,
    "convs": [4, 7, 10, 13, 16],
    "norms": [5, 8, 11, 14, 17],
    "eps": EPS,
}

Levels = dict[str, Fraction]  # each map's stride in voxels, by its layer's name


def bev_scatter(draft: Draft, name: str = "bev") -> None:
    draft.add({"name": name, "type": "bev_scatter"})


def level(
    draft: Draft,
    name: str,
    weights: str,
    channels: int,
    stride: int,
    depth: int,
    *,
    first: int = 1,
    eps: float = EPS,
) -> None:
    """Adds a strided convolution, at index `first` of a Sequential, and `depth` plain ones."""
    convs = [first + 3 * step for step in range(1, depth + 1)]
    numbers = {"first": first, "first_norm": first + 1, "convs": convs}
    options = unless_default(_LEVEL, **numbers, norms=[conv + 1 for conv in convs], eps=eps)
    entry = {"name": name, "type": "level", "weights": weights}
    draft.add(entry | {"channels": channels, "stride": stride, **options})
    draft.stride *= stride


def levels(
    draft: Draft,
    weights: str,
    channels: Sequence[int],
    strides: Sequence[int],
    depths: Sequence[int],
    *,
    first: int = 1,
    eps: float = EPS,
) -> Levels:
    """Adds one level after another, with the weights under `weights`.0, .1 and so on."""
    made = {}
    for index, shape in enumerate(zip(channels, strides, depths, strict=True)):
        level(draft, f"level{index}", f"{weights}.{index}", *shape, first=first, eps=eps)
        made[draft.last] = draft.stride
    return made


def resample(
    draft: Draft,
    name: str,
    source: str,
    weights: str,
    channels: int,
    factor: float,
    *,
    conv_for_no_stride: bool = False,
    eps: float = EPS,
) -> Fraction:
    """Adds a transposed convolution that enlarges `source`, or a plain one that shrinks it.

    Returns the exact factor, which is whole or the inverse of a whole number.
    """
    ratio = Fraction(round(factor)) if factor >= 1 else Fraction(1, round(1 / factor))
    entry = {"name": name, "type": "deblock", "inputs": source, "weights": weights}
    if factor < 1 or (factor == 1 and conv_for_no_stride):
        entry |= {"type": "conv_bn_relu", "weights": f"{weights}.0", "norm": f"{weights}.1"}
        window: Entry = {"kernel": ratio.denominator, "stride": ratio.denominator, "padding": 0}
    else:
        window = {"stride": factor if factor % 1 else round(factor)}
    draft.add(entry | {"channels": channels, **window, **unless_default({"eps": EPS}, eps=eps)})
    return ratio


def neck(
    draft: Draft,
    sources: Levels,
    weights: str,
    channels: Sequence[int],
    factors: Sequence[float],
    *,
    conv_for_no_stride: bool = False,
    eps: float = EPS,
) -> None:
    """Adds layers that bring the levels to one size and concatenate their channels."""
    names = [f"up{index}" for index in range(len(sources))]
    for index, (source, stride) in enumerate(sources.items()):
        shape = f"{weights}.{index}", channels[index], factors[index]
        ratio = resample(
            draft, names[index], source, *shape, conv_for_no_stride=conv_for_no_stride, eps=eps
        )
        if index == 0:
            draft.stride = stride / ratio
    if len(names) > 1:
        draft.add({"name": "up", "type": "concat", "inputs": names})


def start_sparse(draft: Draft, module: str, extra_z_layers: int = 1) -> None:
    """Prepares `draft` for a sparse backbone whose weights all have the prefix `module`."""
    draft.sparse_prefix = module
    if extra_z_layers:
        draft.layer("voxels")["extra_z_layers"] = extra_z_layers


def submanifold(
    draft: Draft, weights: str, channels: int, numbers: Sequence[int] = (), **options: Any
) -> None:
    """Adds a submanifold convolution at `weights`, or one at `weights`.N for each of `numbers`."""
    _add_sparse(draft, "subm", weights, channels, numbers, options)


def residual(
    draft: Draft, weights: str, channels: int, numbers: Sequence[int] = (), **options: Any
) -> None:
    """Adds a residual block at `weights`, or one at `weights`.N for each of `numbers`."""
    _add_sparse(draft, "residual", weights, channels, numbers, options)


def downsample(draft: Draft, weights: str, channels: int, **options: Any) -> None:
    """Adds a sparse convolution that makes new sites, with a stride of 2 unless one is given."""
    stride = options.get("stride", 2)
    draft.stride *= stride if isinstance(stride, int) else stride[-1]
    _add_sparse(draft, "down", weights, channels, (), options)


def _add_sparse(
    draft: Draft,
    block: str,
    weights: str,
    channels: int,
    numbers: Sequence[int],
    options: dict[str, Any],
) -> None:
    entry = {"type": block, "weights": weights, "channels": channels, **options}
    if numbers:
        entry |= {"weights": f"{weights}.$n", "repeat": {"n": list(numbers)}}
    draft.add(entry)
