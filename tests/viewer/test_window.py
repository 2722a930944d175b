"""The real window on a virtual screen, judged by its pixels."""

import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

from pointdet.results import FrameResult, encode_result
from pointdet.viewer import colors
from pointdet.viewer.camera import ALL_ROUND, TOP, centred, fitted_area
from pointdet.viewer.panel import WIDTH
from tests.viewer.desktop import SIZE, Desktop
from tests.viewer.samples import (
    CAR,
    GROUND,
    PEDESTRIAN,
    make_boxes,
    road,
    where,
    write_drive,
    write_labels,
)

pytestmark = pytest.mark.skipif(
    not (shutil.which("Xvfb") and shutil.which("xdotool") and find_spec("open3d")),
    reason="needs Xvfb, xdotool and Open3D",
)

STAGE = SIZE[0] - WIDTH, SIZE[1]
STUCK_DETECTOR = f"""
import pathlib, signal, time
from pointdet import viewer
from tests.viewer.samples import OneCarDetector

def work():
    while seen and not pathlib.Path("go").exists():
        time.sleep(0.02)
    seen.append(1)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
seen, detector = [], OneCarDetector(work)
viewer.play(viewer.open_scenes("drive", detector=detector, stop=2), size={SIZE})
"""


@pytest.fixture
def desktop(tmp_path, pytestconfig):
    write_drive(tmp_path)
    desktop = Desktop(tmp_path, pytestconfig.rootpath)
    yield desktop
    desktop.close()


def stage(screen):
    return screen[:, WIDTH:]


def has(screen, color):
    return len(where(stage(screen), color, 12)) > 40


def car_at(screen):
    """Across the stage, from -1 at the left to 1 at the right."""
    if not has(screen, CAR):
        return np.nan
    return where(stage(screen), CAR, 12)[:, 0].mean() / STAGE[0] * 2 - 1


def car_width(screen):
    """Along its lowest side, which its caption does not touch."""
    pixels = where(stage(screen), CAR, 12)
    return np.ptp(pixels[pixels[:, 1] > pixels[:, 1].max() - 4, 0])


def same_as(earlier):
    """Every pixel to one level in 255, by which the driver's redraws of one scene differ."""
    return lambda screen: np.abs(stage(screen).astype(int) - stage(earlier)).max() <= 1


def unlike(earlier):
    return lambda screen: (stage(screen) != stage(earlier)).any(axis=2).mean() > 0.02


def shows_help(screen):
    return len(where(stage(screen), colors.PANEL, 1)) > 50_000


def test_keys_and_mouse_drive_the_window(desktop, tmp_path):
    def after(words, condition):
        desktop.send(words)
        return desktop.until(condition)

    write_labels(tmp_path, 5)
    # Open3D crashes if it is given a box with no size.
    speck = '[{"label":"Car","score":1,"center":[-99,0,0],"size":[0,0,0],"yaw":0}]'
    results = tmp_path / "results.jsonl"
    results.write_text(results.read_text().replace("[]", speck))
    options = ("--results", "results.jsonl", "--labels", "label_2", "--size", *SIZE)
    desktop.start("-m", "pointdet", "view", "drive", *options)

    # It plays to the end by itself, in the pictures' colours.
    desktop.until(lambda screen: has(screen, CAR))
    after("mousemove 500 200 key c", lambda screen: car_at(screen) > 0.3)
    after("key Left", lambda s: not has(s, CAR) and not has(s, PEDESTRIAN))
    last = after("key End", lambda screen: car_at(screen) > 0.3)
    np.testing.assert_allclose(np.median(stage(last), axis=(0, 1)), colors.BACKGROUND, atol=2)
    assert has(last, PEDESTRIAN)
    assert len(where(stage(last), colors.HEIGHT_RAMP[37], 8)) > 1000

    after("key Left Left", lambda screen: abs(car_at(screen)) < 0.1)
    first = after("key Home", lambda screen: car_at(screen) < -0.3)

    # The camera stays where it was dragged, through steps, the empty frame and playing.
    # The speed key changes the panel, which shows that the mouse events before it are done.
    drag = "mousedown 1 sleep 0.1 mousemove 540 220 sleep 0.1 mouseup 1 click 5 key Up"
    moved = after(drag, lambda screen: not np.array_equal(screen[:, :WIDTH], first[:, :WIDTH]))
    assert unlike(first)(moved)
    after("key Down Right", lambda screen: car_at(screen) > car_at(moved) + 0.1)
    after("key space", lambda screen: np.array_equal(screen[:, :WIDTH], last[:, :WIDTH]))
    after("key Home", same_as(moved))
    top = after("key t", unlike(moved))
    centre = TOP.framing(fitted_area(road()), GROUND, STAGE).pixels(np.array([[15, 8, -1]]), STAGE)[
        0
    ]
    np.testing.assert_allclose(where(stage(top), CAR, 12).mean(axis=0), centre, atol=10)
    after("click --repeat 3 4", lambda screen: car_width(screen) > 1.2 * car_width(top))
    after("key c", same_as(first))

    after("key equal", lambda screen: has(screen, CAR) and not has(screen, PEDESTRIAN))
    after("key minus 1", lambda screen: has(screen, PEDESTRIAN) and not has(screen, CAR))
    column, row = where(first[:, :30], CAR, 2).mean(axis=0).astype(int)
    after(f"mousemove {column} {row} click 1", same_as(first))
    assert has(first, colors.OVERLAY)
    after("key g", lambda screen: not has(screen, colors.OVERLAY))
    after("key g i", unlike(first))
    after("key i h", shows_help)
    after("key h mousemove 195 45 click 1", same_as(last))

    saved = tmp_path / "pointdet-000004-2.png"
    after("key s s", lambda _: saved.exists())
    screenshot = np.asarray(Image.open(saved))
    assert screenshot.shape == last.shape
    assert car_at(screenshot) == pytest.approx(car_at(last), abs=0.05)
    after("key Home", same_as(first))
    desktop.send("key q")
    assert desktop.program.wait(60) == 0


def test_a_click_inspects_a_box_and_a_key_finds_the_next_difference(desktop, tmp_path):
    def after(words, condition):
        desktop.send(words)
        return desktop.until(condition)

    def lit(screen):
        return where(stage(screen), colors.SELECTED, 12)

    def card(screen):
        return len(where(stage(screen), colors.PANEL, 1)) > 20_000

    cloud = np.vstack([road() - (20, 0, 0, 0), road(300) * (0.08, 0.06, 1, 1) + (-12, 0, 1, 0)])
    lines = {"results": [], "second": []}
    for index in range(5):
        cloud.astype(np.float32).tofile(tmp_path / "drive" / f"{index:06}.bin")
        car, other = (0, 0.9, -10.4, 0, 0), (0, 0.9, 10, 5, 0)
        tracked = replace(make_boxes(car), track_ids=np.array([7]))
        lines["results"].append(FrameResult(f"{index:06}", tracked))
        lines["second"].append(FrameResult(f"{index:06}", make_boxes(car, *[other] * (index == 2))))
    for name, results in lines.items():
        (tmp_path / f"{name}.jsonl").write_bytes(b"".join(map(encode_result, results)))
    options = ("--results", "results.jsonl", "--compare", "second.jsonl", "--size", *SIZE)
    desktop.start("-m", "pointdet", "view", "drive", *options)

    # The opening view has the sensor in the middle, and the car behind it in sight.
    desktop.until(lambda screen: has(screen, CAR))
    opening = after("mousemove 300 400 key Left Home", lambda s: not has(s, colors.MISSED))
    camera = ALL_ROUND.framing(centred(fitted_area(cloud)), GROUND, STAGE)
    sensor, car = camera.pixels(np.array([[0, 0, 0], [-10.4, 0, GROUND + 1]]), STAGE)
    np.testing.assert_allclose(sensor, np.divide(STAGE, 2), atol=20)
    assert np.abs(where(stage(opening), colors.SENSOR, 12) - sensor).max(axis=1).min() < 6
    assert not len(lit(opening)) and not card(opening)

    clicked = after(f"mousemove {WIDTH + car[0]:.0f} {car[1]:.0f} click 1", card)
    assert len(lit(clicked)) > 100
    np.testing.assert_allclose(lit(clicked).mean(axis=0), car, atol=8)
    # The card stays with its track, and a click on the road puts it away.
    assert card(after("key n", lambda screen: has(screen, colors.MISSED)))
    after("mousemove 300 400 click 1", lambda screen: not card(screen) and not len(lit(screen)))
    after("key End", lambda screen: not has(screen, colors.MISSED))
    after("key p", lambda screen: has(screen, colors.MISSED))


def test_the_window_answers_while_the_detector_is_stuck(desktop, tmp_path):
    desktop.start("-c", STUCK_DETECTOR)
    desktop.until(lambda screen: has(screen, CAR))
    desktop.send("mousemove 500 200 key Right h")
    waiting = desktop.until(shows_help)
    (tmp_path / "go").touch()
    title = np.s_[:40, :WIDTH]
    desktop.until(lambda screen: not np.array_equal(screen[title], waiting[title]))
    desktop.program.send_signal(signal.SIGINT)
    assert desktop.program.wait(60) == -signal.SIGINT


def test_a_display_without_a_graphics_driver_gives_a_message(desktop, tmp_path):
    missing = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], str(tmp_path / "none.json"))
    result = subprocess.run(
        [sys.executable, "-m", "pointdet", "view", tmp_path / "drive"],
        env=desktop.environment | missing,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.startswith("error: Open3D cannot open a window")
    assert "--out" in result.stderr
