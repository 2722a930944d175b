"""Whatever a file holds, reading and scoring it gives a value or our own error."""

import random
import re

import pytest

from pointdet.errors import PointdetError
from pointdet.evaluation import evaluate
from pointdet.host.record import read_record
from tests.results.samples import CALIBRATION
from tests.results.test_results import FIRST_FORMAT

LABEL = b"Pedestrian 0.1 0 -1.5 580 190 610 280 1.7 0.6 0.8 2.0 1.65 11.0 -1.88"
FILES = {
    "r.jsonl": FIRST_FORMAT,
    "r.jsonl.run.json": b'{"format": 1, "identity": {"frames": 3}, "kitti_out": null}',
    "calib": CALIBRATION.encode(),
    "labels/000001.txt": LABEL + b"\nDontCare -1 -1 -10 1 2 3 4 -1 -1 -1 -1000 -1000 -1000 -10\n",
    "found/000001.txt": LABEL + b" 0.9\n",
}
TOKENS = b'0 -0 -1 1e-320 9e8 -9e8 1e39 1e999 nan NaN -inf null true [] {} "" "\\ud800" , :'.split()
TOKENS += [b"", b"\n", b"\0", b"\xff", b"9" * 5000, b"[" * 5000]


def mutated(content, chance):
    parts = re.split(rb'([\s,:"\[\]{}]+)', content)
    for _ in range(chance.choice([1, 1, 2, 5])):
        index = chance.randrange(len(parts))
        parts[index] = chance.choice([*TOKENS, chance.choice(parts), chance.randbytes(2)])
    return b"".join(parts)[: chance.choice([None] * 9 + [chance.randrange(len(content))])]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
def test_mutated_file(tmp_path, name):
    for path, content in FILES.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(content)
    results = tmp_path / ("found" if name.startswith("found") else "r.jsonl")
    chance, refused = random.Random(name), 0
    for _ in range(200):
        (tmp_path / name).write_bytes(mutated(FILES[name], chance))
        try:
            if name.endswith(".run.json"):
                read_record(results)
                continue
            for curves in evaluate(results, tmp_path / "labels").curves:
                assert ((curves.precision >= 0) & (curves.precision <= 1)).all()
        except PointdetError:
            refused += 1
    assert 0 < refused < 200
