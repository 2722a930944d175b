"""What each key does. Keys go by Open3D's names for them."""

from collections.abc import Callable
from functools import partial

from pointdet.viewer.player import Player
from pointdet.viewer.style import Style

HELP = {
    "Play or pause": "Space",
    "Step": "Left, Right",
    "Jump by a tenth": "Page Up, Page Down",
    "First or last frame": "Home, End",
    "Seek": "drag the timeline",
    "Faster, slower": "Up, Down",
    "Score threshold": "-, +",
    "Show or hide a class": "1 to 9, 0, or click it",
    "Ground truth": "G",
    "Captions": "L",
    "Height or intensity": "I",
    "Top or chase view": "T, C",
    "Orbit, pan, zoom": "drag, right drag, wheel",
    "Screenshot": "S",
    "Help": "H",
    "Quit": "Q, Esc",
}
_DIGITS = ("ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE", "ZERO")

Keys = dict[str, Callable[[], None]]


def playback_keys(player: Player) -> Keys:
    tenth = max(player.count // 10, 1)
    return {
        "SPACE": player.toggle,
        "LEFT": lambda: player.step(-1),
        "RIGHT": lambda: player.step(1),
        "PAGE_UP": lambda: player.seek(player.target - tenth),
        "PAGE_DOWN": lambda: player.seek(player.target + tenth),
        "HOME": lambda: player.seek(0),
        "END": lambda: player.seek(player.count - 1),
        "UP": lambda: player.change_speed(2),
        "DOWN": lambda: player.change_speed(0.5),
    }


def style_keys(style: Style) -> Keys:
    def move_threshold(change: float) -> None:
        style.score_threshold = min(max(round(style.score_threshold + change, 6), 0), 1)

    def switch_colors() -> None:
        style.color_by = "intensity" if style.color_by == "height" else "height"

    def flip(setting: str) -> None:
        setattr(style, setting, not getattr(style, setting))

    return {
        "MINUS": lambda: move_threshold(-0.05),
        "EQUALS": lambda: move_threshold(0.05),
        "PLUS": lambda: move_threshold(0.05),
        "I": switch_colors,
        "G": lambda: flip("show_truth"),
        "L": lambda: flip("show_labels"),
    } | {
        key: partial(style.toggle, name) for key, name in zip(_DIGITS, style.classes, strict=False)
    }
