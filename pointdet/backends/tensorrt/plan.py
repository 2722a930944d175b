"""What an engine holds for TensorRT: the plan, and what its inputs and outputs mean."""

from dataclasses import dataclass
from typing import Self

from numpy.typing import NDArray

from pointdet.backends.cuda.program import Storage
from pointdet.backends.engine import as_array
from pointdet.errors import EngineError
from pointdet.graph.tensors import Rows
from pointdet.settings import Settings

EXCESS = "excess_rows"  # for each variable axis, the rows needed less the capacity
OVERFLOW = "overflow"  # for each watched layer, whether it overflowed


@dataclass(frozen=True)
class Axis:
    """A variable axis of a plan, and the YAML setting that would make it longer."""

    rows: Rows
    setting: str

    def refusal(self, needed: int) -> str:
        if needed > self.rows.limit:
            return self.rows.refusal(needed)
        return (
            f"The frame needs {needed:,} rows for {self.rows.count}, and this TensorRT engine has "
            f"room for {self.rows.capacity:,}. Raise {self.setting} in the model's YAML file and "
            "build again, or use --backend cuda, whose buffers grow."
        )


class Interface(Settings):
    """The names, shapes and meanings of a plan's inputs and outputs."""

    tensors: dict[str, Storage]  # every input and output of the plan, without the batch axis
    inputs: list[str]
    outputs: dict[str, str]  # the user's name to the name in the graph
    heads: list[str]  # outputs that stay on the GPU unless a frame is traced
    axes: list[Axis]
    watched: list[str]


class Platform(Settings):
    """The TensorRT version, GPU and plugins that a plan was built with, and needs to run."""

    tensorrt: str
    gpu: str
    plugins: list[str]

    def check(self, here: "Platform") -> None:
        rebuild = "Build it again on this machine with `pointdet build --backend tensorrt`"
        if here.tensorrt != self.tensorrt:
            raise EngineError(
                f"The engine was built with TensorRT {self.tensorrt}, and this is "
                f"{here.tensorrt}. {rebuild}, or install that version."
            )
        if here.gpu != self.gpu:
            raise EngineError(
                f"The engine was built on an {self.gpu}, and this GPU is an {here.gpu}. {rebuild}."
            )
        if missing := sorted(set(self.plugins) - set(here.plugins)):
            raise EngineError(
                f"The engine needs {', '.join(missing)}, which no installed package provides. "
                "Install the package with that layer, in the version that built the engine."
            )


@dataclass(frozen=True, eq=False)
class SavedPlan:
    data: NDArray
    interface: Interface
    platform: Platform

    def to_arrays(self) -> dict[str, NDArray]:
        return {
            "plan": self.data,
            "interface": as_array(self.interface.model_dump_json().encode()),
            "platform": as_array(self.platform.model_dump_json().encode()),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray]) -> Self:
        try:
            return cls(
                arrays["plan"],
                Interface.model_validate_json(arrays["interface"].tobytes()),
                Platform.model_validate_json(arrays["platform"].tobytes()),
            )
        except (KeyError, ValueError) as error:
            raise EngineError(
                "The engine's TensorRT plan is unreadable. Make a new engine with `pointdet build`."
            ) from error
