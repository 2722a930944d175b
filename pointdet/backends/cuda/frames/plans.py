"""Records the plan of a whole frame: unpack, run the model's own plan for each pass, merge, place.

Passes share the model's kernels and weights, and run in turn, so they share memory too. The
frames in flight already fill the GPU.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pointdet.backends.cuda.frames import postprocess_kernels, preprocess_kernels, tables
from pointdet.backends.cuda.program import LaunchPlan, Pointer
from pointdet.backends.cuda.recorder import Recorder
from pointdet.frames import ALL_ROUND_PASSES
from pointdet.frames.postprocess import MERGE_IOU
from pointdet.graph.launches import MULTIPROCESSORS, Buffer
from pointdet.graph.registry import layer_class
from pointdet.graph.tensors import Rows, Scaled, Spec, ceil_div
from pointdet.specs import MAX_SWEEPS

PROGRAMS, BLOCK, BOX_BLOCK = 256, 512, 32


def record_frame_plans(
    model: Recorder, all_round: bool, drop_own_vehicle: bool = False
) -> dict[int, LaunchPlan]:
    """Returns the plans by their number of passes, and adds their kernels to `model.sources`.

    There are none unless the model gives a list of boxes whose length has a bound.
    """
    plan = model.plan
    if "boxes" not in plan.outputs:
        return {}
    boxes = plan.buffers[plan.tensors[plan.outputs["boxes"]]]
    if not isinstance(rows := boxes.shape[0], Rows) or rows.limit or boxes.dtype != "float32":
        return {}
    return {
        n: _FrameRecorder(model).record(n, drop_own_vehicle)
        for n in ((1, ALL_ROUND_PASSES) if all_round else (1,))
    }


class _FrameRecorder(Recorder):
    def __init__(self, model: Recorder) -> None:
        """Starts with the model's buffers, so that its constants keep their indices."""
        super().__init__(model.target, model.precision, sources=model.sources)
        self._model = model
        self.plan.buffers.extend(model.plan.buffers)
        self._thresholds, self._point_size = map(self._named, ("score_threshold", "point_size"))

    def record(self, passes: int, drop_own_vehicle: bool) -> LaunchPlan:
        cloud = self._named("point_data")
        clouds = [cloud, *(self.scratch(cloud.shape, cloud.dtype) for _ in range(passes - 1))]
        self.layer = "(unpacking)"
        placing = self._unpack(clouds)
        found = [self._add_pass(number, cloud) for number, cloud in enumerate(clouds)]
        self.layer = "(placing)"
        last = self._merge(found, placing) if passes > 1 else found[0]
        capacity, columns = last["boxes"].sizes
        shape = Rows("/box_num", capacity), columns
        results = self.tensors({"/box_num": Spec((), "int32"), "/boxes": Spec(shape, "float32")})
        self.launch(
            postprocess_kernels.place_boxes,
            ceil_div(capacity, BOX_BLOCK),
            *(last["boxes"], last["count"], last["voxel_num"], capacity, placing),
            *(results["/boxes"], results["/box_num"]),
            DROP_OWN_VEHICLE=drop_own_vehicle,
            COLUMNS=columns,
            BLOCK=BOX_BLOCK,
            warps=1,
        )
        self.plan.inputs.extend(["/sweeps", "/placing", "score_threshold"])
        self.plan.outputs.update(boxes="/boxes", silent_num="/silent_num")
        if dropped := self._model.plan.outputs.get("dropped_point_num"):
            self.plan.outputs["dropped_point_num"] = dropped
        return self.plan

    def _named(self, tensor: str, buffers: Mapping[int, int] | None = None) -> Buffer:
        """Returns a model tensor's buffer. `buffers` maps the model's indices to a pass's."""
        index = self._model.plan.tensors[tensor]
        index = buffers[index] if buffers else index
        return Buffer(index, self.plan.buffers[index].shape, self.plan.buffers[index].dtype)

    def _unpack(self, clouds: Sequence[Buffer]) -> Buffer:
        """Records the kernels that fill each pass's cloud, and returns the table `placing`."""
        features = clouds[0].sizes[1]
        shapes = {
            "/sweeps": (MAX_SWEEPS, tables.row_type(features).itemsize // 4),
            "/placing": (tables.PLACING.itemsize // 4,),
            "/silent_num": (),
        }
        specs = {name: Spec(shape, "int32") for name, shape in shapes.items()}
        sweeps, placing, silent = self.tensors(specs).values()
        counts, given = self.scratch([PROGRAMS], "int32"), (sweeps.read_only, placing.read_only)
        sizes: dict[str, Any] = {"FEATURES": features, "BLOCK": BLOCK, "warps": 8}
        self.launch(
            preprocess_kernels.count_points, PROGRAMS, *given, counts, self.zeroed(silent), **sizes
        )
        self.launch(
            preprocess_kernels.write_points,
            PROGRAMS,
            *(*given, counts.read_only, tuple(clouds), clouds[0].shape[0], self._point_size),
            PROGRAMS=PROGRAMS,
            **sizes,
        )
        return placing.read_only

    def _add_pass(self, number: int, cloud: Buffer) -> dict[str, Buffer]:
        """Repeats the model's launches on one pass's buffers, and returns its outputs."""
        model, suffix = self._model.plan, f" of pass {number + 1}" if number else ""
        shared = {*self._model.constants, self._thresholds.index, self._point_size.index}
        buffers = {model.tensors["point_data"]: cloud.index}
        for index, storage in enumerate(model.buffers):
            if index in shared or not number:
                buffers[index] = index
            elif index not in buffers:
                buffers[index] = len(self.plan.buffers)
                self.plan.buffers.append(replace(storage, shape=_for_pass(storage.shape, suffix)))
        for name, index in model.tensors.items():
            self.plan.tensors[name if index in shared else name + suffix] = buffers[index]
        self.plan.flags.update({buffers[flag]: layer for flag, layer in model.flags.items()})

        first, last = len(self.plan.launches), self.plan.last_launches
        for launch in model.launches:
            after = tuple(first + earlier for earlier in launch.after) or last
            arguments = tuple(
                Pointer(buffers[a.buffer]) if isinstance(a, Pointer) else a
                for a in _for_pass(launch.arguments, suffix)
            )
            # Whichever launch names a buffer last comes after all that write it.
            for index in set(launch.buffers) - shared:
                self._writer[buffers[index]] = len(self.plan.launches)
            self._ancestors.append(set(after).union(*(self._ancestors[n] for n in after)))
            grid = _for_pass(launch.grid, suffix)
            self.plan.launches.append(replace(launch, grid=grid, arguments=arguments, after=after))

        rows = self._named(model.outputs["boxes"]).shape[0]
        assert isinstance(rows, Rows)
        names = {"boxes": model.outputs["boxes"], "count": rows.count}
        names["voxel_num"] = model.outputs.get("voxel_num", rows.count)
        return {role: self._named(name, buffers).read_only for role, name in names.items()}

    def _merge(self, found: Sequence[dict[str, Buffer]], placing: Buffer) -> dict[str, Buffer]:
        """Records the kernels that join the passes' boxes, and returns the merged outputs."""
        each, columns = found[0]["boxes"].sizes
        capacity = each * len(found)
        joined, others, kept = (self.scratch([capacity, columns], "float32") for _ in range(3))
        count, kept_count = self.scratch([], "int32"), self.scratch([], "int32")
        sizes: dict[str, Any] = {"COLUMNS": columns, "BLOCK": BOX_BLOCK, "warps": 1}
        self.launch(
            postprocess_kernels.join_passes,
            (ceil_div(each, BOX_BLOCK), len(found)),
            *(tuple(one[role] for one in found) for role in ("boxes", "count", "voxel_num")),
            *(each, joined, count),
            **sizes,
        )
        self.launch(
            postprocess_kernels.drop_own_vehicle,
            ceil_div(capacity, BOX_BLOCK),
            *(joined.read_only, count.read_only, capacity, placing, others),
            **sizes,
        )
        fields: dict[str, Any] = {"threshold": MERGE_IOU, "max_boxes": capacity}
        suppression = layer_class("rotated_nms").model_construct(**fields)
        suppression.gpu(self, [others.read_only, count.read_only], [kept, kept_count], {})
        return {"boxes": kept, "count": kept_count, "voxel_num": kept_count}


def _for_pass(sizes: tuple[Any, ...], suffix: str) -> tuple[Any, ...]:
    """Renames the counts in `sizes` to one pass's. All passes share the number of points."""

    def renamed(size: Any) -> Any:
        if isinstance(size, Scaled):
            return replace(size, rows=renamed(size.rows))
        if isinstance(size, Rows) and size.count not in ("point_size", MULTIPROCESSORS):
            return replace(size, count=size.count + suffix)
        return size

    return tuple(map(renamed, sizes))
