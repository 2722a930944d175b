"""What an engine holds for the GPU: a launch plan, compiled kernels and constants."""

from dataclasses import dataclass
from math import ceil

from numpy.typing import NDArray

from pointdet.backends.cuda.device import OLDEST_DRIVER, Device, release_of
from pointdet.backends.engine import as_array
from pointdet.errors import EngineError
from pointdet.graph.tensors import Rows, Size
from pointdet.settings import Settings

# The CUDA of Triton's compiler. A driver reads no PTX that is newer than itself, and this is also
# the first that knows Blackwell. Earlier GPUs' cubins load on any driver for CUDA 12.
COMPILER_CUDA = 12080


@dataclass(frozen=True)
class Storage:
    shape: tuple[Size, ...]
    dtype: str
    zeroed: bool = False


@dataclass(frozen=True)
class Pointer:
    buffer: int


@dataclass(frozen=True)
class Launch:
    layer: str
    kernel: int
    grid: tuple[Size, ...]
    arguments: tuple[Pointer | Size | float, ...]
    after: tuple[int, ...]  # the launches that must finish first

    @property
    def buffers(self) -> list[int]:
        return [argument.buffer for argument in self.arguments if isinstance(argument, Pointer)]


@dataclass(frozen=True)
class LaunchPlan:
    """A frame's buffers and launches, which refer to each other by their indices."""

    buffers: list[Storage]
    launches: list[Launch]
    tensors: dict[str, int]
    inputs: list[str]
    outputs: dict[str, str]  # the user's name to the tensor's
    flags: dict[int, str]  # each overflow flag's layer

    @property
    def variable_axes(self) -> dict[str, Rows]:
        shapes = (self.buffers[index].shape for index in self.tensors.values())
        return {dim.count: dim for shape in shapes for dim in shape if isinstance(dim, Rows)}

    @property
    def last_launches(self) -> tuple[int, ...]:
        """The indices of the launches that no other waits for."""
        awaited = {earlier for launch in self.launches for earlier in launch.after}
        return tuple(index for index in range(len(self.launches)) if index not in awaited)


@dataclass(frozen=True)
class Kernel:
    name: str
    threads: int
    shared_memory: int
    overlaps: bool  # it waits for its inputs itself, so it may start early


@dataclass(frozen=True)
class Needs:
    """What a machine must have to load a program."""

    arch: int
    or_later: bool
    driver: int  # the CUDA version that it supports: 12020 for 12.2
    shared_memory: int  # bytes for one block

    def __str__(self) -> str:
        gpu = f"an sm_{self.arch} GPU"
        if self.or_later:
            gpu += f" or a later one with {ceil(self.shared_memory / 1024)} KiB of shared memory"
        return f"{gpu}, and a driver for CUDA {release_of(self.driver)} or later"

    def met_by(self, device: Device) -> bool:
        return (
            (device.arch >= self.arch if self.or_later else device.arch == self.arch)
            and device.cuda_version >= self.driver
            and device.shared_memory >= self.shared_memory
        )


class Manifest(Settings):
    arch: int
    plan: LaunchPlan
    kernels: list[Kernel]
    constants: list[int]
    ptx: int | None = None


@dataclass(frozen=True, eq=False)
class Program:
    arch: int
    plan: LaunchPlan
    kernels: list[Kernel]
    cubins: list[bytes]
    constants: dict[int, NDArray]  # by buffer
    ptx: int | None = None  # If `cubins` hold PTX, the architecture that it is written for.

    @property
    def needs(self) -> Needs:
        shared_memory = max((kernel.shared_memory for kernel in self.kernels), default=0)
        if self.ptx:
            return Needs(self.ptx, True, COMPILER_CUDA, shared_memory)
        driver = OLDEST_DRIVER if self.arch < 100 else COMPILER_CUDA
        return Needs(self.arch, False, driver, shared_memory)

    def to_arrays(self) -> dict[str, NDArray]:
        manifest = Manifest(
            arch=self.arch,
            plan=self.plan,
            kernels=self.kernels,
            constants=list(self.constants),
            ptx=self.ptx,
        )
        return {
            "manifest": as_array(manifest.model_dump_json().encode()),
            **{f"cubin/{index}": as_array(cubin) for index, cubin in enumerate(self.cubins)},
            **{f"constant/{index}": array for index, array in self.constants.items()},
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray]) -> "Program":
        try:
            manifest = Manifest.model_validate_json(arrays["manifest"].tobytes())
            cubins = [arrays[f"cubin/{index}"].tobytes() for index in range(len(manifest.kernels))]
            constants = {index: arrays[f"constant/{index}"] for index in manifest.constants}
        except (KeyError, ValueError) as error:
            raise EngineError(
                "The engine's launch plan is unreadable. Make a new engine with `pointdet build`."
            ) from error
        return cls(manifest.arch, manifest.plan, manifest.kernels, cubins, constants, manifest.ptx)
