import numpy as np
import pytest

from pointdet.errors import ConfigError
from pointdet.viewer import colors
from pointdet.viewer.birds_eye import BirdsEye
from pointdet.viewer.drawing import Caption, place_captions, text_mask
from pointdet.viewer.outlines import outlines
from pointdet.viewer.panel import WIDTH, Panel
from pointdet.viewer.scene import Scene
from pointdet.viewer.style import Style
from tests.viewer.samples import CAR, CLASSES, GROUND, PEDESTRIAN, make_boxes, road, where

NOTHING = np.zeros((0, 4), np.float32)


def draw(points=NOTHING, boxes=None, truth=None, **settings):
    """The map alone, at 20 pixels a metre, with the sensor at column 0 and row 360."""
    style = Style(CLASSES, **{"show_labels": False} | settings)
    view = BirdsEye(style, (WIDTH + 1080, 720), (0, -18, 54, 18))
    picture = view.draw(Scene("frame", points, boxes or make_boxes(), truth))
    return np.asarray(picture)[:, WIDTH:]


def extent(pixels):
    return [*pixels.min(axis=0), *pixels.max(axis=0)]


def test_x_points_right_and_y_up():
    changed = (draw(np.float32([[12.01, 4.99, 0, 0]])) != draw()).any(axis=2)
    rows, columns = np.nonzero(changed)
    assert (columns.min(), rows.min()) == (240, 260)
    assert len(rows) <= 9


def test_the_points_of_a_sparse_cloud_are_drawn_larger():
    lone = np.float32([[50, 0, GROUND + 3, 0]])
    sizes = [
        len(where(draw(np.vstack([lone, road(count)])), colors.HEIGHT_RAMP[-1], 3))
        for count in (3000, 100_000)
    ]
    assert sizes[0] > sizes[1] > 0


def test_height_and_intensity_share_no_colour():
    apart = np.abs(colors.HEIGHT_RAMP[:, None].astype(int) - colors.INTENSITY_RAMP).max(axis=2)
    assert apart.min() > 25
    assert len(where(draw(road(), color_by="intensity"), colors.INTENSITY_RAMP[-1], 3)) > 100


def test_the_highest_point_colours_a_pixel():
    top, low = [12.01, 4.99, GROUND + 3, 0], [12.01, 4.99, GROUND, 0]
    for pair in ([top, low], [low, top]):
        picture = draw(np.vstack([road(100), np.float32(pair)]))
        np.testing.assert_allclose(picture[260, 240], colors.HEIGHT_RAMP[-1], atol=3)


def test_intensity_looks_the_same_on_any_scale():
    plain = draw(road(), color_by="intensity")
    scaled = draw(road() * np.float32([1, 1, 1, 256]), color_by="intensity")
    assert np.array_equal(plain, scaled)
    assert not np.array_equal(plain, draw(road()))


def test_colour_scales_are_fitted_once():
    style = Style(CLASSES)
    for points in (NOTHING, road(), road() + 5):
        style.fit(Scene("", points, make_boxes()))
    assert style.ground_z == pytest.approx(GROUND, abs=0.06)
    assert style.intensity_max == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("yaw", "expected"), [(0, [260, 240, 340, 280]), (np.pi / 2, [280, 220, 320, 300])]
)
def test_a_box_covers_its_footprint(yaw, expected):
    picture = draw(boxes=make_boxes((0, 0.9, 15, 5, yaw)))
    np.testing.assert_allclose(extent(where(picture, CAR)), expected, atol=1.5)


@pytest.mark.parametrize("yaw", [0, 0.7, 2.5, -1.2])
def test_the_chevron_lies_at_the_front(yaw):
    offsets = where(draw(boxes=make_boxes((0, 0.9, 15, 5, yaw))), CAR, 90) - (299.5, 259.5)
    local = (offsets[:, 0] - 1j * offsets[:, 1]) * np.exp(-1j * yaw)
    inner = local[(abs(local.real) < 36) & (abs(local.imag) < 16)]
    assert len(inner) > 20
    assert inner.real.min() > 15


def test_velocity_is_an_arrow_one_second_long():
    boxes = make_boxes((0, 0.9, 15, 5, 0), (1, 0.5, 30, 0, 0), velocities=[(0, -8), (0.1, 0)])
    assert where(draw(boxes=boxes), CAR)[:, 1].max() == pytest.approx(260 + 160, abs=2)
    shown = outlines(Scene("", NOTHING, boxes), Style(CLASSES), walls=False)
    assert [box.caption for box in shown] == ["Car 0.90  8.0 m/s", "Pedestrian 0.50"]


@pytest.mark.parametrize(
    ("settings", "seen"),
    [
        ({}, [True, True, True]),
        ({"score_threshold": 0.35}, [True, True, True]),
        ({"score_threshold": 0.36}, [True, False, True]),
        ({"hidden": {"Pedestrian"}}, [True, False, True]),
        ({"hidden": {"Car"}}, [False, True, False]),
        ({"show_overlay": False}, [True, True, False]),
    ],
)
def test_settings_choose_the_boxes(settings, seen):
    boxes = make_boxes((0, 0.9, 15, 5, 0), (1, 0.35, 25, 0, 0))
    picture = draw(boxes=boxes, truth=make_boxes((0, 1, 35, 0, 0)), **settings)
    counts = [len(where(picture, color, 60)) for color in (CAR, PEDESTRIAN, colors.OVERLAY)]
    assert [count > 0 for count in counts] == seen


def test_rings_lie_every_ten_metres():
    columns = where(draw()[360:361, 20:], colors.BACKGROUND, 5)[:, 0] + 20
    marked = np.setdiff1d(np.arange(20, 1080), columns)
    assert set(np.round(marked, -1)) == {200, 400, 600, 800, 1000}


def test_bad_points_change_nothing():
    bad = np.float32([[np.nan, 0, 0, 0], [1, np.inf, 0, 0], [3e38, -3e38, 3e38, 0]])
    assert np.array_equal(draw(np.vstack([road(), bad])), draw(road()))


def test_a_videos_area_holds_still_and_is_not_set_by_one_distant_box():
    def cars(view, points, *xs, frames=9):
        boxes = make_boxes(*[(0, 0.9, x, 0, 0) for x in xs])
        picture = view.draw(Scene("", points, boxes), (0, frames))
        return where(np.asarray(picture)[:, WIDTH:], CAR, 80)

    def fresh(*samples):
        return BirdsEye(Style(CLASSES, show_labels=False), samples=samples)

    alone = cars(view := fresh(), road(), 15)
    for found in (cars(view, road() * 3, 15, 120), cars(fresh(), road(), 15, 120)):
        at_edge = found[:, 0] > 1280 - WIDTH - 20
        assert np.array_equal(found[~at_edge], alone)
        assert at_edge.sum() > 20  # the arrowhead that points to it
    # One picture has room for every box, and a video for those that its later frames hold.
    assert np.ptp(cars(fresh(), road(), 15, 120, frames=1)[:, 1]) < np.ptp(alone[:, 1]) / 2
    later = Scene("", NOTHING, make_boxes((0, 0.9, 55, 0, 0), (0, 0.9, 70, 0, 0)))
    assert np.ptp(cars(fresh(later), road(), 15)[:, 0]) < 0.7 * np.ptp(alone[:, 0])


def test_captions_never_cover_each_other():
    corners = np.random.default_rng(1).uniform(100, 200, (40, 1, 2)) + np.array([[0, 0], [9, 9]])
    captions = [Caption("Car 0.50", CAR, pair) for pair in corners]
    cover, (width, height) = np.zeros((300, 300)), text_mask("Car 0.50", 12).size
    placed = list(place_captions(captions, (300, 300), 12))
    for _, left, top in placed:
        cover[top : top + height, left : left + width] += 1
    assert placed[0][0] == 0
    assert len(placed) > 8
    assert cover.max() == 1


def test_every_class_has_its_own_colour():
    names = ("Car", "car", "Vehicle", "bicycle", "Cyclist", *(f"kind {n}" for n in range(40)))
    assert len(set(colors.class_colors(names).values())) == len(names)
    assert colors.class_colors(("truck", "car"))["car"] == CAR


@pytest.mark.parametrize("change", [{"id": "b"}, {"inference_time": 0.01}, {"problem": "Cut."}])
def test_the_panel_shows_the_frame_its_time_and_its_problem(change):
    def panel(**values):
        scene = Scene(**{"id": "a", "points": NOTHING, "boxes": make_boxes()} | values)
        return Panel(scene, Style(CLASSES), 400, 1, (0, 1)).image

    assert panel() == panel()
    assert panel(**change) != panel()


@pytest.mark.parametrize(
    "options", [{"size": (10, 10)}, {"area": (5, 0, 0, 5)}, {"area": (0, 0, np.nan, 5)}]
)
def test_an_impossible_view_is_refused(options):
    with pytest.raises(ConfigError):
        BirdsEye(Style(CLASSES), **options)


def test_accented_letters_are_drawn_as_themselves():
    unassigned = "\u0378"
    assert len({text_mask(letter, 14).tobytes() for letter in f"eéèßłЖλ{unassigned}"}) == 8
