"""The action of each key in the window. The keys' names are Open3D's."""

from collections.abc import Callable
from functools import partial

from pointdet.viewer.player import Player
from pointdet.viewer.review import review
from pointdet.viewer.scene import Scene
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
    "Inspect a box": "click it",
    "Next, previous difference": "N, P",
    "Labels or second run": "G",
    "Captions, trails": "L, R",
    "Height or intensity": "I",
    "All-round, top, chase view": "O, T, C",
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


def review_keys(player: Player, style: Style) -> Keys:
    def differs(scene: Scene) -> bool:
        return review(scene, style).differs

    return {"N": partial(player.find, differs, 1), "P": partial(player.find, differs, -1)}


def style_keys(style: Style) -> Keys:
    def move_threshold(change: float) -> None:
        style.score_threshold = min(max(round(style.lowest_score + change, 6), 0), 1)

    def switch_colors() -> None:
        style.color_by = "intensity" if style.color_by == "height" else "height"

    def flip(setting: str) -> None:
        setattr(style, setting, not getattr(style, setting))

    return {
        "MINUS": lambda: move_threshold(-0.05),
        "EQUALS": lambda: move_threshold(0.05),
        "PLUS": lambda: move_threshold(0.05),
        "I": switch_colors,
        "G": lambda: flip("show_overlay"),
        "R": lambda: flip("show_trails"),
        "L": lambda: flip("show_labels"),
    } | {
        key: partial(style.toggle, name) for key, name in zip(_DIGITS, style.classes, strict=False)
    }
