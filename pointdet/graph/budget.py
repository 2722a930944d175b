"""Limits on a whole model, which may be legal layer by layer and still never finish building."""

from collections import Counter
from dataclasses import dataclass

from pointdet.errors import LimitError


@dataclass(frozen=True)
class Total:
    """A quantity that is summed over a model's layers, and its limit."""

    what: str
    limit: int


CONNECTIONS = Total("inputs to its layers", 5000)
CONVOLUTIONS = Total("convolutions", 500)
MAP_CELLS = Total("map cells, counted for each layer and kernel tap", 1 << 28)
PLAIN_WEIGHTS = Total("dense weights, with groups and transposed kernels written out", 1 << 28)


class Budget:
    """Sums each `Total` while a model is built, and refuses the model that passes a limit."""

    def __init__(self) -> None:
        self.spent = Counter[Total]()

    def spend(self, total: Total, amount: int) -> None:
        self.spent[total] += amount
        if self.spent[total] > total.limit:
            raise LimitError(
                f"it brings the model to {self.spent[total]:,} {total.what}; the limit is "
                f"{total.limit:,}. Use a smaller range, larger voxels or a smaller network."
            )
