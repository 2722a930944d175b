from pathlib import Path
from typing import Annotated

from typer import Option, echo

from pointdet.cli.options import Backend
from pointdet.specs import DetectorSpec


def command(
    out: Annotated[
        Path, Option(metavar="DIR", help="Where the frames, results, tracks and picture go.")
    ] = Path("pointdet-demo"),
    frames: Annotated[
        int, Option(metavar="N", min=1, max=1000, help="Frames to make, 2 MB each.")
    ] = 10,
    seed: Annotated[int, Option(metavar="N", min=0, help="Chooses the street.")] = 0,
    window: Annotated[bool, Option(help="Play the drive, where a window can open.")] = True,
    backend: Backend = "auto",
) -> None:
    """Find and track the cars in a simulated street. Needs no download.

    \b
    pointdet demo
    pointdet demo --out street --frames 50 --no-window
    """
    from pointdet import viewer
    from pointdet.demo import run_demo
    from pointdet.detector import open_detector

    with open_detector(DetectorSpec(backend=backend)) as detector:
        echo(f"Driving a 64-beam lidar down a simulated street; {detector.backend} backend.")
        demo = run_demo(detector, out, frames, seed, on_frame=echo)
    echo(demo)
    if window:
        if problem := viewer.window_problem():
            echo(problem)
        else:
            viewer.open_window(demo.frames, demo.tracks)
