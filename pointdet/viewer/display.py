"""Opens the window, after checking that this machine can show one."""

import os
import sys
from contextlib import closing
from functools import cache
from importlib.util import find_spec

from pointdet.errors import SetupError, install_command
from pointdet.host.processes import failure_of
from pointdet.viewer.birds_eye import DEFAULT_SIZE, check_size
from pointdet.viewer.loader import SceneSource
from pointdet.viewer.player import Player
from pointdet.viewer.style import Style

# With a dead display or no graphics driver, Open3D kills its process, so another one tries first.
_TRIAL = """
from open3d.visualization import gui
app = gui.Application.instance
app.initialize()
app.create_window("pointdet", 16, 16)
app.run_one_tick()
app.quit()
app.run_one_tick()
"""


def play(
    scenes: SceneSource,
    style: Style | None = None,
    size: tuple[int, int] = DEFAULT_SIZE,
    paused: bool = False,
) -> None:
    """Shows the window until it is closed. Call it from the main thread."""
    check_size(size)
    require_window()
    from pointdet.viewer.window import PlayerWindow

    with closing(Player(scenes)) as player:
        if paused:
            player.step(0)
        PlayerWindow(player, style or Style(scenes.classes), size).run()


def require_window() -> None:
    if problem := window_problem():
        raise SetupError(
            f"{problem} For pictures without a window, add --out picture.png, --out video.mp4 or "
            "--out FOLDER."
        )


def window_problem() -> str | None:
    """Returns a sentence that says why no window can open, or None if one can."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        return "There is no display to open a window on (DISPLAY is not set)."
    if find_spec("open3d") is None:
        return f"The window needs Open3D. Install it with: {install_command('viewer')}."
    return _try_window(os.environ.get("DISPLAY"))


@cache
def _try_window(display: str | None) -> str | None:
    where = f" on display {display}" if display else ""
    if (failure := failure_of(_TRIAL)) is None:
        return None
    return (
        f"Open3D cannot open a window{where} ({failure}). It needs a working display and "
        "graphics driver; on Linux, Vulkan (Debian and Ubuntu: libvulkan1, mesa-vulkan-drivers)."
    )
