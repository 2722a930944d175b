"""The 3D part of the window: points, boxes, rings and the camera, in Open3D."""

from collections.abc import Callable
from typing import Any

import numpy as np
import open3d as o3d
from numpy.typing import NDArray
from open3d.visualization import gui, rendering
from PIL import Image

from pointdet.viewer import colors
from pointdet.viewer.camera import CHASE, FIELD_OF_VIEW, Camera, centred, fitted_area
from pointdet.viewer.colors import Color
from pointdet.viewer.drawing import Caption, draw_captions, place_captions, text_mask
from pointdet.viewer.outlines import RING_STEP, Outline, arrow_segments, outlines, ring_segments
from pointdet.viewer.review import Selection, review
from pointdet.viewer.scene import Scene
from pointdet.viewer.style import Style

_RADII = range(RING_STEP, 81, RING_STEP)
_RULER = np.array([[0.866, -0.5, 0]])  # distances are written off to the right, clear of the lane
_FONT_SIZE = 14  # Pillow's text at this size is about as wide as Open3D's labels
# Unlike other colours, the background's is decoded from sRGB on its way to the screen.
_BACKGROUND = 1.055 * np.divide(colors.BACKGROUND, 255) ** (1 / 2.4) - 0.055
_CLICK = 4  # pixels that the pointer may slip between press and release


class Stage:
    """The Open3D widget that shows a scene, with a camera that the mouse moves."""

    def __init__(self, window: Any, style: Style, on_click: Callable[[int, int], None]) -> None:
        self.widget = gui.SceneWidget()
        self.widget.scene = self._scene = rendering.Open3DScene(window.renderer)
        self.widget.enable_scene_caching(True)
        self._scene.set_background([*_BACKGROUND, 1])
        # Without post-processing, colours reach the screen as they are given.
        self._scene.view.set_post_processing(False)
        self._scene.view.set_shadowing(False, rendering.View.ShadowType.PCF)
        self._style = style
        self._scale = window.scaling
        self._font_size = round(_FONT_SIZE * self._scale)
        self._named: list[tuple[str, Color, NDArray]] = []  # text, colour and (N, 3) corners
        self._laid_out_for: tuple[Camera, tuple[int, int]] | None = None
        self._labels: list[Any] = []
        self._camera = CHASE
        self._pointer = 0, 0
        self._on_click = on_click
        self._slip = np.inf  # pixels moved since the left button went down
        self.widget.set_on_mouse(self._on_mouse)

    def look(self, view: Camera, scene: Scene, size: tuple[int, int] | None = None) -> None:
        """Points the camera as `view` does. All but the chase view are fitted to the cloud."""
        ground = self._style.ground_z or 0.0
        self._camera = view.shifted(np.array([0, 0, ground]))
        if len(scene.points):
            shown = review(scene, self._style)
            area = centred(fitted_area(scene.points, [shown.boxes, shown.overlay]))
            if view != CHASE:
                self._camera = view.framing(area, ground, size or self._size)
            elif not (area[0] * area[1] < 0).all():  # far from the origin, as on a map
                self._camera = self._camera.shifted(np.append(area.mean(axis=0), 0))

    def ray(self, x: float, y: float) -> tuple[NDArray, NDArray]:
        """Returns the eye, and the direction in which it sees a pixel of the window."""
        pixel = np.array([[x - self.widget.frame.x, y - self.widget.frame.y]])
        eye = self._camera.eye
        return eye, self._camera.points(pixel, 1, self._size)[0] - eye

    def show(self, scene: Scene, selection: Selection | None) -> None:
        style = self._style
        style.fit(scene)
        self._scene.clear_geometry()
        shades = style.ramp(scene).take(style.levels(scene), axis=0)
        if selection and (box := selection.found(scene, style)):
            inside = box.contains(scene.points)[0]
            shades[inside] = colors.SELECTED
            self._add_points("selected", scene.points[inside], shades[inside], style.dot + 3)
        self._add_points("points", scene.points, shades, style.dot + 1)
        ground = style.ground_z or 0
        rings = [ring_segments(radius, ground) for radius in _RADII]
        self._add_lines("rings", rings, colors.RING, 1.5)
        mast = np.array([[(0, 0, ground), (0, 0, 0)]])
        mark = np.vstack([mast, ring_segments(0.6, 0, 16), arrow_segments(2, 0)])
        shown = outlines(scene, style, walls=True, selection=selection)
        shown.append(Outline(mark, colors.SENSOR, 1.7, "Sensor", mark.reshape(-1, 3)))
        for color, width in {(outline.color, outline.width) for outline in shown}:
            group = [one.segments for one in shown if (one.color, one.width) == (color, width)]
            self._add_lines(f"lines {color} {width}", group, color, 1.3 * width)
        named = [box for box in shown if box.caption and style.show_labels]
        self._named = [(box.caption, box.color, box.corners) for box in named]
        self._named += [(f"{r} m", colors.FAINT, r * _RULER + (0, 0, ground)) for r in _RADII]
        self._laid_out_for = None

    def refresh(self) -> bool:
        """Applies the camera and lays out the captions. Returns whether anything had changed."""
        camera, (width, height) = self._camera, self._size
        if self._laid_out_for == (camera, self._size):
            return False
        self._laid_out_for = camera, self._size
        near, far = camera.distance / 100, camera.distance + 500
        vertical = rendering.Camera.FovType.Vertical
        self._scene.camera.set_projection(FIELD_OF_VIEW, width / height, near, far, vertical)
        self._scene.camera.look_at(camera.target, camera.eye, camera.axes[2])
        self._place_labels(depth=2 * near)
        return True

    def picture(self) -> Image.Image:
        """Returns what the camera sees, with the captions that Open3D leaves out of a picture."""
        self.refresh()
        rendered = gui.Application.instance.render_to_image(self._scene, *self._size)
        image = Image.fromarray(np.asarray(rendered)).convert("RGB")
        draw_captions(image, self._captions(), self._font_size)
        return image

    @property
    def _size(self) -> tuple[int, int]:
        return max(self.widget.frame.width, 1), max(self.widget.frame.height, 1)

    def _on_mouse(self, event: Any) -> Any:
        """Moves the camera, in place of Open3D's own controls, which would roll the horizon."""
        drag = np.subtract((event.x, event.y), self._pointer) / self._size[1]
        self._pointer = event.x, event.y
        self._slip += np.abs(drag).sum() * self._size[1]
        if event.type == gui.MouseEvent.Type.BUTTON_DOWN:
            self._slip = 0 if event.is_button_down(gui.MouseButton.LEFT) else np.inf
        elif event.type == gui.MouseEvent.Type.BUTTON_UP:
            if self._slip <= _CLICK * self._scale:
                self._on_click(event.x, event.y)
        elif event.type == gui.MouseEvent.Type.WHEEL:
            notches = event.wheel_dy / (10 if event.wheel_is_trackpad else 1)
            self._camera = self._camera.zoomed(-notches)
        elif event.type == gui.MouseEvent.Type.DRAG:
            orbit = event.is_button_down(gui.MouseButton.LEFT) and not event.modifiers
            self._camera = self._camera.orbited(*drag) if orbit else self._camera.panned(*drag)
        return gui.Widget.EventCallbackResult.CONSUMED

    def _captions(self) -> list[Caption]:
        captions = []
        for text, color, corners in self._named:
            if (pixels := self._camera.pixels(corners, self._size)) is not None:
                captions.append(Caption(text, color, pixels))
        return captions

    def _place_labels(self, depth: float) -> None:
        """Places the captions, each on a dark plate, since Open3D gives them no background."""
        while self._labels:
            self.widget.remove_3d_label(self._labels.pop())
        self._scene.remove_geometry("plates")
        captions, plates = self._captions(), []
        for index, left, top in place_captions(captions, self._size, self._font_size):
            text, color, _ = captions[index]
            width, height = text_mask(text, self._font_size).size
            middle = top + height / 2
            pixels = np.array([(left, top), (left - 2, middle), (left + width + 2, middle)])
            anchor, *plate = self._camera.points(pixels, depth, self._size)
            plates.append(np.array(plate))
            self._labels.append(self.widget.add_3d_label(anchor, text))
            self._labels[-1].color = gui.Color(*np.divide(color, 255))
        # Wide lines, because a mesh can hang Mesa's software driver.
        if plates:
            self._add_lines("plates", plates, colors.BACKGROUND, height / self._scale)

    def _add_points(self, name: str, points: NDArray, shades: NDArray, size: float) -> None:
        if len(points):
            positions: Any = np.ascontiguousarray(points[:, :3], np.float32)
            cloud: Any = o3d.t.geometry.PointCloud(positions)
            cloud.point.colors = shades / np.float32(255)
            self._add(name, cloud, "defaultUnlit", size)

    def _add_lines(self, name: str, groups: list[NDArray], color: Color, width: float) -> None:
        ends = np.concatenate(groups).reshape(-1, 3)
        if not np.ptp(ends.astype(np.float32), axis=0).any():
            return  # Open3D crashes on lines that have no extent
        lines = o3d.geometry.LineSet(
            o3d.utility.Vector3dVector(ends),
            o3d.utility.Vector2iVector(np.arange(len(ends), dtype=np.int32).reshape(-1, 2)),
        )
        lines.paint_uniform_color(np.divide(color, 255))
        self._add(name, lines, "unlitLine", width)

    def _add(self, name: str, geometry: Any, shader: str, size: float) -> None:
        material = rendering.MaterialRecord()
        material.shader = shader
        material.point_size = material.line_width = size * self._scale
        self._scene.add_geometry(name, geometry, material, False)
