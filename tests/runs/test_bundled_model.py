"""The command as users type it, with the real detector."""

import subprocess
import sys

from pointdet.boxes.agreement import compare_boxes
from pointdet.results import read_results


def test_detect_and_resume_agree_with_the_reference(shared, out):
    expected = read_results(shared / "expected/second_kitti.jsonl")[:3]
    files = [shared / f"data/kitti/velodyne/{result.frame}.bin" for result in expected]
    command = [sys.executable, "-m", "pointdet", "detect", *files, "--backend", "cpu", "--out", out]
    subprocess.run([*command, "--model", "second_kitti"], check=True)
    whole, found = out.read_bytes(), read_results(out)
    assert [result.frame for result in found] == [result.frame for result in expected]
    assert compare_boxes([r.boxes for r in found], [r.boxes for r in expected], "fp32").agrees
    out.write_bytes(whole[:-100])
    subprocess.run([*command, "--resume"], check=True)
    assert out.read_bytes() == whole
