"""The player's window: the panel beside the stage, and the loop that runs them."""

import signal
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import open3d as o3d
from open3d.visualization import gui
from PIL import Image

from pointdet.viewer import controls, panel
from pointdet.viewer.camera import ALL_ROUND, CHASE, TOP
from pointdet.viewer.export import file_stem, write_png
from pointdet.viewer.player import Player
from pointdet.viewer.review import Selection, details, pick
from pointdet.viewer.stage import Stage
from pointdet.viewer.style import Style

_IDLE = 0.005  # seconds slept between looks at the keyboard and the player
# Open3D silently skips a redraw while the GPU is busy, which would leave an old frame on screen.
# So a change is drawn again after these numbers of idle ticks.
_REDRAW_TICKS = (0, 20, 60, 200, 600, 1800)


class PlayerWindow:
    def __init__(self, player: Player, style: Style, size: tuple[int, int]) -> None:
        self._player, self._style = player, style
        style.fit(player.scene)
        self._app: Any = gui.Application.instance
        self._app.initialize()
        self._window = window = self._app.create_window("pointdet", *size)
        self._stage = Stage(window, style, self._on_click)
        self._side, self._card = gui.ImageWidget(), gui.ImageWidget()
        self._card_image: Image.Image | None = None  # the help, or else the clicked box's details
        self._helping = False
        self._selection: Selection | None = None
        for widget in (self._stage.widget, self._side, self._card):
            window.add_child(widget)
        self._panel: panel.Panel | None = None
        self._shown_status = self._status()
        self._quitting = False
        self._idle_ticks = 0
        self._message = "Press H for help."
        stage_size = round(size[0] - panel.WIDTH * window.scaling), size[1]
        self._stage.look(ALL_ROUND, player.scene, stage_size)
        # Callbacks only queue their work, because Open3D cannot render from inside one.
        self._actions: deque[Callable[[], None]] = deque()
        keys = controls.playback_keys(player) | controls.style_keys(style) | self._window_keys()
        keys |= controls.review_keys(player, style)
        self._keys = {int(getattr(gui.KeyName, name)): action for name, action in keys.items()}
        window.set_on_layout(self._on_layout)
        window.set_on_key(self._on_key)
        self._side.set_on_mouse(self._on_mouse)
        self._update_card()
        self._update_panel()

    def run(self) -> None:
        """Runs the window until it is closed."""
        running = True
        # Ctrl-C waits for the end of a tick, since Open3D may be inside one of our callbacks.
        usual = signal.getsignal(signal.SIGINT)
        if callable(usual):
            signal.signal(signal.SIGINT, lambda *why: self._actions.append(partial(usual, *why)))
        try:
            while (running := self._app.run_one_tick()) and not self._quitting:
                self._advance()
                time.sleep(_IDLE)
        finally:
            if callable(usual):
                signal.signal(signal.SIGINT, usual)
            if running:
                self._app.quit()
                self._app.run_one_tick()

    def _advance(self) -> None:
        changed = bool(self._actions)
        while self._actions:
            self._actions.popleft()()
        changed |= self._player.poll()
        if changed:
            self._stage.show(self._player.scene, self._selection)
            self._update_card()
        if changed or self._status() != self._shown_status:
            self._update_panel()
            changed = True
        changed |= self._stage.refresh()
        self._idle_ticks = 0 if changed else self._idle_ticks + 1
        if self._idle_ticks in _REDRAW_TICKS:
            self._stage.widget.force_redraw()
            self._window.post_redraw()

    def _quit(self) -> None:
        self._quitting = True

    def _window_keys(self) -> controls.Keys:
        return {
            "O": lambda: self._stage.look(ALL_ROUND, self._player.scene),
            "T": lambda: self._stage.look(TOP, self._player.scene),
            "C": lambda: self._stage.look(CHASE, self._player.scene),
            "S": self._save_screenshot,
            "H": self._toggle_help,
            "Q": self._quit,
            "ESCAPE": self._quit,
        }

    def _status(self) -> list[tuple[str, str]]:
        player = self._player
        if player.count == 1:
            return []
        state = "Playing" if player.playing else "Paused"
        if player.search_failed:
            return [("No further difference", ""), ("Rate", "-")]
        if player.searching:
            state = f"Searching frame {player.target + 1:,}"
        elif player.target != player.index:
            state = f"Loading frame {player.target + 1:,}"
        rate = f"{player.rate:.1f} frames/s" if player.rate and player.playing else "-"
        return [(state, f"{player.speed:g}x"), ("Rate", rate)]

    def _draw_panel(self, message: str) -> panel.Panel:
        player, window = self._player, self._window
        height, position = max(window.content_rect.height, 1), (player.index, player.count)
        return panel.Panel(
            player.scene, self._style, height, window.scaling, position, self._status(), message
        )

    def _update_panel(self) -> None:
        self._shown_status = self._status()
        self._panel = self._draw_panel(self._message)
        _set_image(self._side, self._panel.image)
        self._window.title = f"{self._player.scene.id} - pointdet"

    def _toggle_help(self) -> None:
        self._helping = not self._helping

    def _select(self, x: int, y: int) -> None:
        self._selection = pick(self._player.scene, self._style, *self._stage.ray(x, y))

    def _details(self) -> Image.Image | None:
        scene, selection = self._player.scene, self._selection
        if selection is None or (box := selection.found(scene, self._style)) is None:
            return None
        return panel.card(details(scene, box, selection.in_overlay), 230, self._window.scaling)

    def _update_card(self) -> None:
        if self._helping:
            self._card_image = panel.card([*controls.HELP.items()], 340, self._window.scaling)
        else:
            self._card_image = self._details()
        self._card.visible = self._card_image is not None
        if self._card_image:
            _set_image(self._card, self._card_image)
            self._place_card()

    def _place_card(self) -> None:
        if image := self._card_image:
            area = self._window.content_rect
            self._card.frame = gui.Rect(area.get_right() - image.width, area.y, *image.size)

    def _save_screenshot(self) -> None:
        stem = f"pointdet-{file_stem(self._player.scene.id)}"
        names = (Path(f"{stem}-{number}.png") for number in count(1))
        path = next(name for name in names if not name.exists())
        self._stage.show(self._player.scene, self._selection)
        view = self._stage.picture()
        if card := self._details():
            view.paste(card, (view.width - card.width, 0))
        try:
            write_png(self._draw_panel("").beside(view), path)
            self._message = f"Saved {path}"
        except OSError as error:
            self._message = f"Cannot save {path}: {error.strerror}."

    def _on_layout(self, _context: Any) -> None:
        area, left = self._window.content_rect, round(panel.WIDTH * self._window.scaling)
        self._side.frame = gui.Rect(area.x, area.y, left, area.height)
        width = max(area.width - left, 1)
        self._stage.widget.frame = gui.Rect(area.x + left, area.y, width, area.height)
        self._place_card()
        self._actions.append(self._update_panel)

    def _on_key(self, event: Any) -> bool:
        if event.type == gui.KeyEvent.Type.DOWN and event.key in self._keys:
            self._actions.append(self._keys[event.key])
        return True

    def _on_click(self, x: int, y: int) -> None:
        self._actions.append(partial(self._select, x, y))

    def _on_mouse(self, event: Any) -> Any:
        x, y = event.x - self._side.frame.x, event.y - self._side.frame.y
        pressed = event.type == gui.MouseEvent.Type.BUTTON_DOWN
        if self._panel and (pressed or event.type == gui.MouseEvent.Type.DRAG):
            if (index := self._panel.frame_at(x, y)) is not None:
                self._actions.append(partial(self._player.seek, index))
            elif pressed and (name := self._panel.class_at(y)):
                self._actions.append(partial(self._style.toggle, name))
        return gui.Widget.EventCallbackResult.CONSUMED


def _set_image(widget: Any, image: Image.Image) -> None:
    pixels: Any = np.array(image)
    widget.update_image(o3d.geometry.Image(pixels))
