"""Try the automatic set-up on simulated scenes: python -m tools.bench.setups --model second_kitti

For each kind of scene, it counts the true cars that are found with the points as given, with the
estimate, and with the true mount. A scene has one to five frames, and the estimate sees them all.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pointdet import Detector
from pointdet.errors import InputError
from pointdet.specs import DEFAULT_MODEL
from tools.simulated_scenes import LIDARS, Scene

LOWEST_SCORE = 0.5
HIT = 1.5  # metres between the centres of a box and a car

Draw = Callable[[float, float], float]  # a uniform random number between two limits


def _leaning(draw: Draw, most: float) -> tuple[float, float, float]:
    return draw(-most / 4, most / 4), draw(-most / 8, most), 0


def _ramp(draw: Draw) -> dict[str, Any]:
    return {"slope_deg": np.copysign(draw(3, 10), draw(-1, 1)), "foot": draw(5, 25)}


def _garage(draw: Draw) -> dict[str, Any]:
    return {"ceiling": draw(2.3, 3.5), "height": draw(0.8, 2.1), "occupied": draw(0.3, 0.95)}


def _flipped(draw: Draw) -> tuple[float, float, float]:
    return 180 + draw(-3, 3), draw(-5, 5), 0


KINDS: dict[str, Callable[[Draw], dict[str, Any]]] = {
    "suits the model": lambda draw: {"height": draw(1.65, 1.85)},
    "vehicle": lambda draw: {"height": draw(0.5, 3.5), "rotation_deg": _leaning(draw, 8)},
    "tilted": lambda draw: {"height": draw(1.5, 3.5), "rotation_deg": _leaning(draw, 45)},
    "level pole": lambda draw: {"height": draw(4, 9)},
    "tilted pole": lambda draw: {"height": draw(4, 9), "rotation_deg": _leaning(draw, 35)},
    "upside down": lambda draw: {"height": draw(1, 4), "rotation_deg": _flipped(draw)},
    "garage": _garage,
    "garage, upside down": lambda draw: _garage(draw) | {"rotation_deg": _flipped(draw)},
    "ramp": _ramp,
    "ramp, any mount": lambda draw: _ramp(draw) | KINDS["vehicle"](draw),
    "other units": lambda draw: (
        KINDS["vehicle"](draw) | {"units": ("ft", "in", "cm", "mm")[int(draw(0, 4))]}
    ),
    "few cars": lambda draw: (
        {"height": draw(0.5, 8), "rotation_deg": _leaning(draw, 20)} | {"occupied": 0.03}
    ),
}


def random_scene(kind: str, seed: int) -> tuple[Scene, list]:
    """Returns a scene of this kind with a random lidar, and its frames."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    scene = Scene(lidar=str(rng.choice(list(LIDARS))), occupied=rng.uniform(0.1, 0.5))
    scene = replace(scene, **KINDS[kind](rng.uniform))
    return scene, scene.frames(int(rng.integers(1, 6)), int(rng.integers(1 << 30)))


def cars_found(detector: Detector, frames: list, **options: Any) -> int:
    """Returns how many of the frames' cars get a confident box. A refusal finds none."""
    with TemporaryDirectory() as folder:
        for index, (points, _) in enumerate(frames):
            np.save(f"{folder}/{index}.npy", points)
        try:
            results = [boxes for _, boxes in detector.stream(folder, **options)]
        except InputError:
            return 0
    found = 0
    for boxes, (_, cars) in zip(results, frames, strict=True):
        centers = boxes.centers[(boxes.scores >= LOWEST_SCORE) & (boxes.labels == "Car")]
        distances = np.linalg.norm(cars[:, None] - centers, axis=2)
        found += int((distances < HIT).any(axis=1).sum())
    return found


def trial(detector: Detector, scene: Scene, frames: list) -> tuple[int, int, int, int]:
    """Returns the cars in view, and those found as given, as estimated and as truly mounted."""
    truth = {"units": scene.units, "mount": scene.mount}
    return (
        sum(len(cars) for _, cars in frames),
        cars_found(detector, frames, auto_setup=False),
        cars_found(detector, frames),
        cars_found(detector, frames, auto_setup=False, sensor=truth),
    )


def clearly_fewer(found: Any, other: Any) -> Any:
    """Returns whether a count falls short of another by over a tenth, and by over one car."""
    return found < np.minimum(0.9 * other, other - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--scenes", type=int, default=10, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.scenes)
    print(f"{'':48}Scenes where the estimate finds clearly fewer than")
    titles = "Cars", "As given", "Estimate", "True mount", "as given", "true mount"
    print(f"{'Kind':20}", *(f"{title:>10}" for title in titles))
    with Detector(options.model) as detector:
        for kind in KINDS:
            counts = np.array([trial(detector, *random_scene(kind, seed)) for seed in seeds])
            _, given, estimated, true = counts.T
            worse = [clearly_fewer(estimated, other).sum() for other in (given, true)]
            print(f"{kind:20}", *(f"{n:10}" for n in (*counts.sum(axis=0), *worse)), flush=True)


if __name__ == "__main__":
    main()
