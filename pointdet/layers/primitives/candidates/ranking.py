"""The launches that turn unordered keys into the best few, in order. `kernels` describes a key."""

from collections.abc import Sequence

from pointdet.graph import Buffer, Gpu, ceil_div

SLACK = 2  # a long list is first cut to at most this many times `max_candidates`
RANKED = 16  # keys to a program


def launch_best_keys(
    gpu: Gpu,
    keys: Buffer,
    found: Buffer,
    limit: int,
    width: int,
    outputs: Sequence[Buffer],
    coords: Buffer | None = None,
    map_width: int = 0,
) -> None:
    """Launches the kernels that sort the best `limit` keys. `kernels.py` describes a key.

    The outputs are each key's index // width, index % width and score, and then their count. `keys`
    may be several lists (lists, room), each of which then gives `limit`. With `coords`, index //
    width is a sparse row: it goes to a fifth output, and its cell to the first.
    """
    from pointdet.layers.primitives.candidates import kernels

    cells, channels, scores, count, *rows = outputs
    lists, room = keys.sizes[0] if len(keys.shape) > 1 else 1, keys.shape[-1]
    most = max(SLACK * limit, 4096)
    gpu.launch(
        kernels.shorten_keys,
        lists,
        keys=keys,
        found=found,
        room=room,
        kept=gpu.scratch([lists, most], "int64"),
        taken=gpu.zeroed(gpu.scratch([lists], "int32")),
        limit=limit,
        most=most,
        BLOCK=8192,
        warps=32,
    )
    most = min(most, room) if isinstance(room, int) else most
    if lists > 1:
        joined, joined_count = gpu.scratch([lists * limit], "int64"), gpu.scratch([], "int32")
        gpu.launch(
            kernels.join_lists,
            (ceil_div(most, RANKED), lists),
            keys=keys,
            found=found,
            room=room,
            limit=limit,
            joined=joined,
            joined_count=joined_count,
            BLOCK=RANKED,
        )
        keys, found, most, limit = joined, joined_count, lists * limit, lists * limit
    gpu.launch(
        kernels.rank_keys,
        ceil_div(most, RANKED),
        keys=keys,
        found=found,
        limit=limit,
        width=width,
        coords=coords,
        cells=cells,
        channels=channels,
        scores=scores,
        count=count,
        rows=rows[0] if rows else None,
        MAP_WIDTH=map_width,
        BLOCK=RANKED,
    )
