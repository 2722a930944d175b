"""A frame's set-up on the GPU, as launches before and after the model's own in the same graph."""

from collections.abc import Mapping

from numpy.typing import NDArray
from pydantic import TypeAdapter

from pointdet.backends.cuda.program import LaunchPlan
from pointdet.backends.engine import as_array
from pointdet.errors import EngineError

_PREFIX, _FORMAT_2_PREFIX = "frame/", "intake/"


def plans_as_arrays(plans: Mapping[int, LaunchPlan]) -> dict[str, NDArray]:
    """Returns an engine's entries for the plans, which are given by their number of passes."""
    adapter = TypeAdapter(LaunchPlan)
    return {f"{_PREFIX}{n}": as_array(adapter.dump_json(plan)) for n, plan in plans.items()}


class FramePlans:
    """An engine's launch plans for whole frames, by number of passes. Engine format 1 has none."""

    def __init__(self, arrays: Mapping[str, NDArray]) -> None:
        names = [name for name in arrays if name.startswith((_PREFIX, _FORMAT_2_PREFIX))]
        self._stored = {int(name.rpartition("/")[2]): arrays[name] for name in names}
        # The kernels of format 2 take every further sweep for an earlier one of the same lidar.
        self.merge_lidars = all(name.startswith(_PREFIX) for name in names)

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, passes: int) -> LaunchPlan:
        """Parses a plan, which uses the kernels and the constants of the engine's `Program`."""
        try:
            return TypeAdapter(LaunchPlan).validate_json(self._stored[passes].tobytes())
        except (KeyError, ValueError) as error:
            raise EngineError(
                "The engine's launch plan is unreadable. Make a new engine with `pointdet build`."
            ) from error
