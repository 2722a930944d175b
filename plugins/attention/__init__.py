"""Multi-head attention: projections by `gather_conv` around one fused kernel."""

from itertools import groupby
from typing import ClassVar

from numpy.typing import NDArray

from pointdet.errors import ConfigError
from pointdet.graph import LayerType, Network
from pointdet.graph.wiring import rows_of
from pointdet.plugins.attention.dot_product import DotAttention, Heads
from pointdet.plugins.linear import add_linear, take_linear
from pointdet.plugins.window_sets import ListSets


class Attention(LayerType):
    """Computes `torch.nn.MultiheadAttention`, with its weights, and gives a row for each query.

    Inputs: queries, then optionally keys, values and a `window_sets`. Keys that are left out are
    the queries, and values that are left out are the keys. With sets, a row sees only its own set.
    """

    type: ClassVar[str] = "attention"

    heads: Heads

    def add_to(self, network: Network, name: str, inputs: list[str], prefix: str) -> list[str]:
        maker, ports = network.source_of(inputs[-1]) if inputs else (None, {})
        sets = []
        if isinstance(maker, ListSets):
            inputs, sets = inputs[:-1], [ports["order"], ports["sets"]]
        widths = [rows_of(spec)[1] for spec in network.specs(inputs)]
        if not 1 <= len(inputs) <= 3 or len(set(widths)) > 1:
            raise ConfigError(
                f"its inputs have {widths} channels; expected queries, keys and values of one "
                "width, then optionally the output of window_sets."
            )
        channels = widths[0]
        weight, bias = take_projections(network, prefix, channels)
        projected: list[str] = []
        starts: list[int] = []
        # Roles that share an input are projected by one product.
        for source, group in groupby([*inputs, inputs[-1], inputs[-1]][:3]):
            first, roles = len(projected), len(list(group))
            band = slice(first * channels, (first + roles) * channels)
            label = f"{name}.{'qkv'[first : first + roles]}"
            projected += [add_linear(network, label, source, weight[band], bias[band])] * roles
            starts += range(0, roles * channels, channels)
        fields = {"heads": self.heads, "channels": channels, "starts": starts}
        if isinstance(maker, ListSets):
            fields["set_size"] = maker.size
        layer = DotAttention.checked(fields, self.type)
        (mixed,) = network.add(f"{name}.heads", layer, [*projected, *sets])
        output = take_linear(network, f"{prefix}.out_proj", channels, channels)
        return [add_linear(network, name, mixed, *output)]


def take_projections(network: Network, prefix: str, channels: int) -> tuple[NDArray, NDArray]:
    """The weight and bias of the queries, the keys and the values, one below the other."""
    weight = network.weights.take(prefix, "in_proj_weight", (3 * channels, channels))
    return weight, network.weights.take(prefix, "in_proj_bias", (3 * channels,))


LAYERS = (Attention, DotAttention)
