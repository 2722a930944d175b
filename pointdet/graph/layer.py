"""What a layer declares: typed fields, a shape rule, a CPU implementation and GPU launches."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Protocol, TypeGuard, TypeVar

from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from pointdet.errors import ConfigError, LimitError
from pointdet.graph.budget import Budget
from pointdet.graph.kinds import Space
from pointdet.graph.launches import Buffer, Gpu
from pointdet.graph.tensors import DType, Spec
from pointdet.graph.weight_store import WeightStore
from pointdet.settings import Settings

MAX_MAP_CELLS = 1 << 24
MAX_MAP_CHANNELS = 1 << 15

Arrays = Sequence[NDArray]
Buffers = Sequence[Buffer]
Weights = Mapping[str, NDArray]


def _on_every_axis(axes: int) -> BeforeValidator:
    return BeforeValidator(lambda value: (value,) * axes if isinstance(value, int) else value)


Width = Annotated[int, Field(ge=1, le=8192)]
Extent = Annotated[int, Field(ge=1, le=16384)]
Margin = Annotated[int, Field(ge=0, le=16384)]
Extent2 = Annotated[tuple[Extent, Extent], _on_every_axis(2)]
Extent3 = Annotated[tuple[Extent, Extent, Extent], _on_every_axis(3)]
Margin2 = Annotated[tuple[Margin, Margin], _on_every_axis(2)]
Margin3 = Annotated[tuple[Margin, Margin, Margin], _on_every_axis(3)]


class Network(Protocol):
    """The model being built, as `add_to` sees it. It refers to tensors by name."""

    classes: tuple[str, ...]
    weights: WeightStore
    budget: Budget

    @property
    def space(self) -> Space:
        """Returns the voxel generator's grid in metres."""

    def specs(self, tensors: Sequence[str]) -> list[Spec]: ...

    def add(
        self, name: str, layer: "Layer", inputs: Sequence[str], weights: Weights | None = None
    ) -> list[str]:
        """Appends a node, and returns its outputs: `name`, or `name.port` if there are several."""

    def add_once(self, name: str, layer: "Layer", inputs: Sequence[str]) -> list[str]:
        """Does as `add`, but reuses an equal node, such as the neighbour table of one stage."""

    def with_counts(self, inputs: Sequence[str]) -> list[str]:
        """Returns `inputs`, then their counts unless the YAML file has named those too."""

    def source_of(self, tensor: str) -> "tuple[Layer | None, dict[str, str]]":
        """Returns the layer that gives `tensor` (None for an input), and its outputs by port."""

    def inputs_of(self, tensor: str) -> list[str]:
        """Returns the inputs of the layer that gives `tensor`."""


class LayerType(Settings):
    """Anything that a YAML file can name. Its fields are the keys that it takes there."""

    type: ClassVar[str]

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        """Adds nodes, taking weights named `prefix.*`. Returns the output tensors' names."""
        raise NotImplementedError


class Layer(LayerType):
    """A layer type that is one node of a graph. Every method describes a single frame."""

    version: ClassVar[str] = "1"
    # The field that holds how many rows the outputs have room for at first. Buffers grow past it,
    # so it decides no result.
    capacity_field: ClassVar[str | None] = None
    # Whether its inputs end with their row counts, which a YAML file may then leave out.
    takes_counts: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if outdates(cls, "gpu"):
            cls.gpu = Layer.gpu  # type: ignore[method-assign]

    def weight_shapes(self, inputs: Sequence[Spec]) -> dict[str, tuple[int, ...]]:
        """Returns the shapes of the layer's weights, by their names after its prefix."""
        return {}

    def infer(self, inputs: Sequence[Spec]) -> dict[str, Spec]:
        """Returns the outputs by name, in order. Raises ConfigError for unfit inputs."""
        raise NotImplementedError

    def cpu(self, inputs: Arrays, weights: Weights) -> Arrays:
        """Returns the outputs, in float32 or int32. Variable axes have their true length."""
        raise NotImplementedError

    def gpu(self, gpu: Gpu, inputs: Buffers, outputs: Buffers, weights: Weights) -> None:
        """Describes the launches that fill `outputs`. Import Triton in here, not at the top."""
        raise ConfigError(
            f"The layer {type(self).__name__} ({self.type}) has no GPU code for its own "
            "arithmetic. Give the class a `gpu` method, or use --backend cpu."
        )

    def prepare_cpu(self, inputs: Sequence[Spec], weights: Weights) -> Callable[[Arrays], Arrays]:
        """Returns what the cpu backend runs. Override it to prepare weights once, or to be faster.

        `verify` checks the result against `cpu`.
        """
        return partial(self.cpu, weights=weights)

    @property
    def downsampling(self) -> tuple[float, float]:
        """How many input cells, in y and x, make one output cell."""
        return 1, 1

    def check_wiring(self, network: Network, inputs: list[str]) -> None:
        """Refuses inputs for a reason that `infer` cannot see in their specs. It runs after it."""

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        if self.takes_counts:
            inputs = network.with_counts(inputs)
        specs = network.specs(inputs)
        self.infer(specs)
        self.check_wiring(network, inputs)
        shapes = self.weight_shapes(specs)
        weights = {key: network.weights.take(prefix, key, shape) for key, shape in shapes.items()}
        return network.add(name, self, inputs, weights)


_Kind = TypeVar("_Kind", bound=Layer)
_NOT_ARITHMETIC = {"type", "version", "takes_counts", "add_to", "check_wiring"}
_FROM_PYDANTIC = {"model_config", "_abc_impl"}


def arithmetic_of(layer: Layer) -> type[Layer]:
    """Returns the first class in `layer`'s MRO that changes what it computes."""
    for kind in type(layer).__mro__:
        own = vars(kind).keys() - _NOT_ARITHMETIC - _FROM_PYDANTIC
        if any(not name.startswith("__") for name in own):
            return kind if issubclass(kind, Layer) else type(layer)
    return Layer


def computes_as(layer: Layer, *kinds: type[_Kind]) -> TypeGuard[_Kind]:
    """Whether `layer` has the arithmetic of one of `kinds`, which a subclass may have changed."""
    return arithmetic_of(layer) in kinds


def outdates(kind: type[Layer], method: str) -> bool:
    """Whether the class `kind` overrides `cpu`, but inherits a `method` written for the old one."""
    bases = kind.__mro__[: kind.__mro__.index(Layer)]
    owner = next((place for place, base in enumerate(bases) if method in vars(base)), 0)
    references = [place for place, base in enumerate(bases) if "cpu" in vars(base)]
    return len(references) > 1 and references[0] < owner


def expect_inputs(inputs: Sequence[Any], *names: str) -> None:
    if len(inputs) != len(names):
        raise ConfigError(
            f"it has {len(inputs)} inputs; expected {len(names)}: {', '.join(names)}."
        )


def expect_spec(found: Spec, wanted: Spec, what: str) -> None:
    if found != wanted:
        raise ConfigError(
            f"its input for {what} is {found.dtype} {found}; expected {wanted.dtype} {wanted}"
            + (", with the same rows as its other inputs." if wanted.rows else ".")
        )


def map_spec(channels: int, size: Sequence[int], dtype: DType = "float") -> Spec:
    """Returns the type of a layer's output map. Raises if it is past the limits."""
    spec = Spec((channels, *size), dtype)
    dense_shape(spec)
    return spec


def map_or_features(inputs: Sequence[Spec]) -> Spec:
    """Returns the only input. Raises if that is not a dense map or sparse features."""
    spec = inputs[0] if len(inputs) == 1 else None
    if spec is None or spec.dtype == "int32" or len(spec.shape) != (2 if spec.rows else 3):
        raise ConfigError(
            f"its inputs are {', '.join(map(str, inputs)) or 'none'}; expected one map "
            "(channels, height, width) or sparse features (rows, channels)."
        )
    return spec


def dense_shape(spec: Spec) -> tuple[int, int, int]:
    """Returns the channels, height and width. Raises if `spec` is not a dense map."""
    if not spec.is_map:
        raise ConfigError(
            f"its input has shape {spec}; expected a map (channels, height, width). "
            "Sparse features become one through bev_scatter."
        )
    channels, height, width = spec.sizes
    if channels > MAX_MAP_CHANNELS or max(height, 0) * width > MAX_MAP_CELLS:
        raise LimitError(
            f"a map has the shape {spec}; the limits are {MAX_MAP_CHANNELS:,} channels and "
            f"{MAX_MAP_CELLS:,} cells. Use a smaller range or larger voxels."
        )
    return channels, height, width
