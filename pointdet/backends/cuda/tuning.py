"""Choosing each layer's tiles by timing the candidates on the GPU at hand."""

from collections.abc import Callable, Mapping
from contextlib import closing
from statistics import median

from numpy.typing import NDArray

from pointdet.backends import BuildOptions
from pointdet.backends.cuda.compiler import compile_program
from pointdet.backends.cuda.recorder import Recorder
from pointdet.backends.cuda.runtime import CudaRuntime

REPEATS = 7  # timings of each layer on each cloud
CLEAR_GAIN = 0.97  # A candidate must take at most this share of the usual choice's time.

Choices = Mapping[str, int]  # by layer: which of its candidates it takes


def tune(
    record: Callable[[Choices], Recorder],
    options: BuildOptions,
    thresholds: NDArray,
) -> Choices:
    """Returns the quickest candidate of each layer that has several. All give the same bits.

    Trial n gives every layer its nth candidate, so that there are only a few engines to compile.
    """
    candidates = record({}).candidates
    seconds: dict[str, list[float]] = {layer: [] for layer in candidates}
    for trial in range(max(candidates.values(), default=0)):
        layers = [layer for layer, count in candidates.items() if trial < count]
        recorded = record(dict.fromkeys(layers, trial))
        program = compile_program(recorded, options.arch, options.ptx)
        with closing(CudaRuntime(program)) as runtime:
            rounds = [
                [runtime.time_layers(c, thresholds) for _ in range(REPEATS)]
                for c in options.tune_on
            ]
        for layer in layers:
            seconds[layer].append(sum(median(one[layer] for one in times) for times in rounds))
    return {
        layer: times.index(min(times))
        for layer, times in seconds.items()
        if min(times) <= CLEAR_GAIN * times[0]
    }
