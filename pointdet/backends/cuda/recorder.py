"""Records layers' launches into a plan, and works out which must wait for which."""

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pointdet.backends.cuda.program import Launch, LaunchPlan, Pointer, Storage
from pointdet.errors import ConfigError, PrecisionError
from pointdet.graph.graph import Graph
from pointdet.graph.launches import Argument, Buffer, Target
from pointdet.graph.tensors import Precision, Rows, Size, Spec, numpy_type

T = TypeVar("T")
_POINTER_TYPES = {"float16": "*fp16", "float32": "*fp32", "int32": "*i32", "int64": "*i64"}


@dataclass(frozen=True)
class KernelSource:
    """A Triton function, with the types, constants and options that it is compiled for."""

    function: Any
    signature: tuple[str | tuple[str, ...] | None, ...]  # the types of the run-time arguments
    constants: tuple[tuple[str, Any], ...]
    warps: int
    stages: int
    registers: int | None

    @property
    def parameters(self) -> list[str]:
        """The names of the run-time arguments."""
        compiled_in = {"OVERLAP", *dict(self.constants)}
        return [name for name in self.function.arg_names if name not in compiled_in]


@dataclass(eq=False)
class Recorder:
    """The `Gpu` that layers describe their work to."""

    target: Target
    precision: Precision
    sample: int = 0
    layer: str = ""
    plan: LaunchPlan = field(default_factory=lambda: LaunchPlan([], [], {}, [], {}, {}))
    sources: list[KernelSource] = field(default_factory=list)
    constants: dict[int, NDArray] = field(default_factory=dict)
    choices: Mapping[str, int] = field(default_factory=dict)  # by layer, as `tuning` finds them
    candidates: dict[str, int] = field(default_factory=dict)  # how many each layer has offered

    def __post_init__(self) -> None:
        self._writer: dict[int, int] = {}
        self._readers: defaultdict[int, set[int]] = defaultdict(set)
        self._ancestors: list[set[int]] = []

    def tensors(self, specs: Mapping[str, Spec]) -> dict[str, Buffer]:
        buffers = {}
        for name, spec in specs.items():
            buffers[name] = self.scratch(spec.shape, numpy_type(spec.dtype, self.precision))
            self.plan.tensors[name] = buffers[name].index
        for name, spec in specs.items():
            rows = spec.shape[0] if spec.shape else None
            if isinstance(rows, Rows) and rows.count in self.plan.tensors:
                count = Buffer(self.plan.tensors[rows.count], (), "int32", False)
                buffers[name] = replace(buffers[name], count=count)
        return buffers

    def scratch(self, shape: Sequence[Size], dtype: str) -> Buffer:
        self.plan.buffers.append(Storage(tuple(shape), dtype))
        return Buffer(len(self.plan.buffers) - 1, tuple(shape), dtype)

    def zeroed(self, buffer: Buffer) -> Buffer:
        self.plan.buffers[buffer.index] = replace(self.plan.buffers[buffer.index], zeroed=True)
        return buffer

    def constant(self, array: NDArray) -> Buffer:
        buffer = self.scratch(array.shape, array.dtype.name)
        self.constants[buffer.index] = np.array(array, order="C")
        return buffer.read_only

    def choose(self, candidates: Sequence[T]) -> T:
        self.candidates[self.layer] = len(candidates)
        return candidates[self.choices.get(self.layer, 0)]

    def overflow_flag(self) -> Buffer:
        flag = self.zeroed(self.scratch([], "int32"))
        self.plan.flags[flag.index] = self.layer
        return flag

    def launch(
        self,
        kernel: Any,
        grid: Size | Sequence[Size],
        /,
        *arguments: Argument,
        warps: int = 4,
        stages: int = 2,
        registers: int | None = None,
        **named: Any,
    ) -> None:
        values, constants = self._bind(kernel, arguments, named)
        signature = tuple(_type_of(value) for value in values)
        source = KernelSource(kernel, signature, tuple(constants.items()), warps, stages, registers)
        if source not in self.sources:
            self.sources.append(source)
        groups = (value if isinstance(value, tuple) else (value,) for value in values)
        flat = [argument for group in groups for argument in group if argument is not None]
        self.plan.launches.append(
            Launch(
                self.layer,
                self.sources.index(source),
                tuple(grid) if isinstance(grid, Sequence) else (grid,),
                tuple(Pointer(a.index) if isinstance(a, Buffer) else a for a in flat),
                self._schedule([argument for argument in flat if isinstance(argument, Buffer)]),
            )
        )

    def _bind(
        self, kernel: Any, arguments: Sequence[Argument], named: Mapping[str, Any]
    ) -> tuple[list[Argument], dict[str, Any]]:
        """Returns a launch's run-time arguments in the kernel's order, and its constants."""
        parameters = dict(inspect.signature(kernel.fn).parameters)
        parameters.pop("OVERLAP", None)
        signature = inspect.Signature(list(parameters.values()))
        try:
            signature.bind_partial(*arguments, **named)  # Names a misspelling before its effect.
            bound = signature.bind(*arguments, **named)
        except TypeError as error:
            raise ConfigError(
                f"In layer {self.layer!r}, the launch of {kernel.fn.__name__} does not fit the "
                f"kernel: {error}. Pass each of these once: {', '.join(parameters)}."
            ) from None
        bound.apply_defaults()
        constants = {
            name: value
            for name, value in bound.arguments.items()
            if "constexpr" in str(parameters[name].annotation)
        }
        return [v for name, v in bound.arguments.items() if name not in constants], constants

    def _schedule(self, buffers: Sequence[Buffer]) -> tuple[int, ...]:
        """Returns the fewest earlier launches that a new one on these buffers must wait for."""
        this = len(self._ancestors)
        written = {buffer.index for buffer in buffers if buffer.writable}
        after = {self._writer[buffer.index] for buffer in buffers if buffer.index in self._writer}
        for index in written:
            after |= self._readers.pop(index, set())
            self._writer[index] = this
        for index in {buffer.index for buffer in buffers} - written:
            self._readers[index].add(this)
        implied = set().union(*(self._ancestors[launch] for launch in after))
        self._ancestors.append(after | implied)
        return tuple(sorted(after - implied))


def _type_of(argument: Argument) -> Any:
    if isinstance(argument, tuple):
        return tuple(_type_of(member) for member in argument)
    if isinstance(argument, Buffer):
        return _POINTER_TYPES[argument.dtype]
    if argument is None:
        return None
    return "fp32" if isinstance(argument, float) else "i32"


def record_graph(
    graph: Graph,
    precision: Precision,
    target: Target,
    sample: int = 0,
    choices: Mapping[str, int] | None = None,
) -> Recorder:
    recorder = Recorder(target, precision, sample, choices=choices or {})
    buffers = recorder.tensors(graph.inputs)
    recorder.plan.inputs.extend(graph.inputs)
    recorder.plan.outputs.update(graph.outputs)
    for node in graph.nodes:
        recorder.layer = node.name
        buffers |= recorder.tensors({name: graph.specs[name] for name in node.outputs})
        inputs = [buffers[name].read_only for name in node.inputs]
        try:
            node.layer.gpu(recorder, inputs, [buffers[name] for name in node.outputs], node.weights)
        except PrecisionError as error:
            raise PrecisionError(f"In layer {node.name!r}, {error}") from None
    return recorder
