"""Files that PyTorch and safetensors wrote, against PyTorch's own values."""

import argparse
import collections
import datetime
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from pointdet.errors import LimitError, WeightsError
from pointdet.weights import read_weights

torch = pytest.importorskip("torch")


class EasyDict(dict):
    pass


class Tagged(torch.Tensor):
    pass


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture(params=["zip", "legacy"])
def save(request, tmp_path):
    def save(contents, **options):
        path = tmp_path / "checkpoint.any"
        torch.save(contents, path, _use_new_zipfile_serialization=request.param == "zip", **options)
        return path

    return save


@pytest.fixture
def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Conv2d(2, 3, 3), torch.nn.BatchNorm2d(3))


def assert_holds(path, state):
    found = read_weights(path)
    expected = {name: t for name, t in state.items() if "num_batches_tracked" not in name}
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        np.testing.assert_array_equal(found[name], tensor.detach().float().numpy(), strict=True)
        assert found[name].flags.c_contiguous


def every_number_type():
    values = torch.tensor([[1.5, 0.0, 100.25], [3.0, 7.0, 0.001]])
    names = [
        "float64",
        "float32",
        "float16",
        "bfloat16",
        "int64",
        "int32",
        "int16",
        "int8",
        "uint8",
        "bool",
    ]
    state = {name: values.to(getattr(torch, name)) for name in names}
    return state | {"scalar": torch.tensor(-2.0).bfloat16(), "empty": torch.zeros(0, 3)}


@pytest.mark.parametrize("key", [None, "model_state", "state_dict", "model_state_dict", "model"])
@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module."])
def test_finds_the_state_dict(save, network, key, prefix):
    state = network.state_dict(prefix=prefix)
    assert_holds(save({key: state, "loss": torch.ones(1)} if key else state), network.state_dict())


def test_a_state_dict_one_level_further_down(save, network):
    assert_holds(save({"model": {"state_dict": network.state_dict()}}), network.state_dict())


def test_number_types(save):
    assert_holds(save(every_number_type()), every_number_type())


def test_safetensors(tmp_path):
    from safetensors.torch import save_file

    save_file(every_number_type(), tmp_path / "weights", metadata={"format": "pt"})
    assert_holds(tmp_path / "weights", every_number_type())


def test_views_parameters_and_non_finite_values(save):
    base = torch.arange(120.0).reshape(2, 3, 4, 5)
    state = {
        "base": base,
        "permuted": base.permute(3, 0, 2, 1),
        "sliced": base[1, 1:, ::2, 3:],
        "expanded": base[1, 1, 1].expand(3, 5),
        "channels_last": base.contiguous(memory_format=torch.channels_last),
        "parameter": torch.nn.Parameter(base + 1),
        "subclass": base.as_subclass(Tagged),
        "non_finite": torch.tensor([float("nan"), -float("inf"), 1e300], dtype=torch.float64),
    }
    assert_holds(save(state), state)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_training_state_beside_the_weights(save, network, protocol):
    optimiser = torch.optim.Adam(network.parameters())
    network(torch.ones(2, 2, 4, 4)).sum().backward()
    optimiser.step()
    loop = []
    loop.append(loop)
    checkpoint = {
        "optimizer_state": optimiser.state_dict(),
        "scheduler": torch.optim.lr_scheduler.StepLR(optimiser, 3).state_dict(),
        "hyper_parameters": EasyDict(a=EasyDict(b=[1, 2.5, None]), path=Path("/data")),
        "args": argparse.Namespace(rate=np.float64(0.1), sizes=np.arange(3), kind=torch.half),
        "callbacks": {EasyDict: {(1, 2): {3}, 4: frozenset("ab")}, "when": datetime.date.max},
        "more": [collections.deque([1]), collections.defaultdict(list), b"\xff", bytearray(2)],
        "others": (loop, 1j, 2**80, torch.ones(2, dtype=torch.complex64), torch.eye(2).to_sparse()),
        "rng": torch.get_rng_state(),
        "state_dict": network.state_dict(),
    }
    assert_holds(save(checkpoint, pickle_protocol=protocol), network.state_dict())


def test_nothing_in_a_checkpoint_is_run(save, network, tmp_path):
    marker = tmp_path / "ran"
    path = save({"model_state": network.state_dict(), "hook": MakesAFile(marker)})
    assert_holds(path, network.state_dict())
    assert not marker.exists()
    torch.load(path, weights_only=False)["hook"].close()
    assert marker.exists()


def test_pytorch_is_not_imported(save, network):
    code = "import sys, pointdet.weights as w; w.read_weights(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, save(network.state_dict())])
    assert b"numpy" in modules.split()
    assert b"torch" not in modules.split()


def test_files_without_usable_weights_are_explained(save, network):
    for contents, message in (
        (network, r"model\.state_dict\(\)"),
        ({"epoch": 3, "ema": network.state_dict()}, r"the keys \['epoch', 'ema'\]"),
        ({"w": torch.eye(2).to_sparse()}, "'w' is not a plain dense tensor"),
        ({"w": torch.ones(2, dtype=torch.complex64)}, "ComplexFloatStorage"),
    ):
        with pytest.raises(WeightsError, match=message):
            read_weights(save(contents))


def test_truncations_are_refused(save, network):
    path = save(network.state_dict())
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(WeightsError, match=path.name):
            read_weights(path)


def test_a_small_file_cannot_declare_huge_tensors(save):
    for state in (
        {"w": torch.ones(1).expand(10**6, 10**6)},
        {str(index): torch.ones(1).expand(10**7) for index in range(100)},
    ):
        with pytest.raises(LimitError, match="values"):
            read_weights(save(state))


def test_a_storage_shorter_than_its_tensor_is_refused(tmp_path):
    torch.save({"w": torch.ones(4)}, tmp_path / "whole.pth")
    with (
        zipfile.ZipFile(tmp_path / "whole.pth") as whole,
        zipfile.ZipFile(tmp_path / "short.pth", "w") as short,
    ):
        for name in whole.namelist():
            short.writestr(name, whole.read(name)[: -4 if name.endswith("data/0") else None])
    with pytest.raises(WeightsError, match="past the end of its data"):
        read_weights(tmp_path / "short.pth")


def test_a_flipped_bit_in_a_zip_checkpoint_is_refused(tmp_path):
    path, value = tmp_path / "a.pth", np.float32(1.2345).tobytes()
    torch.save({"w": torch.tensor([1.2345])}, path)
    path.write_bytes(path.read_bytes().replace(value, bytes([value[0] ^ 1]) + value[1:]))
    with pytest.raises(WeightsError, match="CRC"):
        read_weights(path)


@pytest.mark.parametrize("name", ["centerpoint_nuscenes.pth", "second_lite_kitti.tckpt"])
def test_real_checkpoints(shared, name):
    path = shared / "weights" / name
    state = torch.load(path, map_location="cpu", weights_only=True)
    state = state.get("model_state", state)
    assert_holds(path, {name: t for name, t in state.items() if name != "global_step"})
