"""Temporary: tries the CPU kernels' settings in one process. python -m tools.bench.cpu_trial"""

import os
import subprocess
import time
from pathlib import Path

import llvmlite
import numpy as np

from pointdet import Detector
from pointdet.host import compiled
from pointdet.layers.primitives.gather_conv import cpu, winograd
from tools.bench.cpu import MODELS

data = Path(os.getenv("POINTDET_TEST_DATA", "../shared"))
subprocess.run(
    "lscpu | grep -E 'Model name|Thread|Core|L2|L3|NUMA|MHz'; uname -r; cat /sys/kernel/mm/transparent_hugepage/enabled",
    shell=True,
)
print(llvmlite.__version__, compiled.compiler.processor().name, compiled.team().size, "threads")


def nothing(span):
    pass


for pause in (0, 0.0003, 0.005):
    times = []
    for _ in range(100):
        until = time.perf_counter() + pause
        while time.perf_counter() < until:
            pass
        began = time.perf_counter()
        compiled.launch(nothing, 64, 1)
        times.append(time.perf_counter() - began)
    print(f"empty launch after {pause} s: {np.median(times) * 1e6:.1f} us")

VARIANTS = [
    {},
    {"MODE": "staged", "cPF": 0},
    {"MODE": "staged", "BAND": 32 << 20, "cPF": 6},
    {"MODE": "staged", "BAND": 32 << 20, "PF": 3, "cPF": 5},
    {"MODE": "staged", "BAND": 14 << 20, "PF": 3, "cEACH": 2},
    {"MODE": "fused", "cEACH": 8},
    {"MODE": "fused", "BLOCK": 48, "cDEPTH": 64},
    {"MODE": "fused", "BLOCK": 12, "cDEPTH": 128},
    {"MODE": "fused", "PF": 0, "cMAX_ROWS": 128},
]
for index, variant in enumerate(VARIANTS):
    print(index, variant)
for name in ("pointpillars", "street", "centerpoint"):
    config, weights, pattern, columns = MODELS[name]
    file = sorted((data / "data").glob(pattern))[0]
    cloud = np.fromfile(file, np.float32).reshape(-1, columns)
    detector = Detector(config, weights and data / "weights" / weights, "cpu")
    results = []
    for variant in VARIANTS:
        places = [(cpu, key[1:]) if key[0] == "c" else (winograd, key) for key in variant]
        old = [getattr(*place) for place in places]
        for place, value in zip(places, variant.values(), strict=True):
            setattr(*place, value)
        compiled._addresses.clear()
        rounds = [detector.time_layers(cloud) for _ in range(4 if name == "centerpoint" else 10)][
            1:
        ]
        results.append({layer: 1e3 * np.median([r[layer] for r in rounds]) for layer in rounds[0]})
        for place, value in zip(places, old, strict=True):
            setattr(*place, value)
    print(name, " ".join(f"{sum(r.values()):6.1f}" for r in results))
    seen = set()
    for node in detector.runtime._nodes:
        if node.layer.type == "gather_conv":
            key = type(node.layer).__name__[0], node.weights["weight"].shape
            if key not in seen:
                seen.add(key)
                print(" ".join(f"{r[node.name]:6.3f}" for r in results), *key, flush=True)
