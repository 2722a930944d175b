import numpy as np
import pytest
from safetensors.numpy import save_file
from typer.testing import CliRunner

from pointdet.cli import make_app
from pointdet.errors import ConfigError, WeightsError
from pointdet.weights import convert, read_weights
from pointdet.weights.sparse_layout import LAYOUT_KEY, detect_sparse_layout, to_taps

ORDERS = {"spconv1": "zyxio", "spconv2": "ozyxi", "spconv2.1-native": "zyxoi"}
each_layout = pytest.mark.parametrize("layout", ORDERS)


def kernel(c_in, c_out, size=(3, 3, 3)):
    return np.random.default_rng(0).random((*size, c_in, c_out), np.float32)


def stored(weights, layout):
    return np.einsum(f"zyxio->{ORDERS[layout]}", weights).copy()


def backbone(layout, features=4):
    return {
        "conv1.0.weight": stored(kernel(16, 16), layout),
        "conv_input.0.weight": stored(kernel(features, 16), layout),
        "conv_out.0.weight": stored(kernel(16, 32, (3, 1, 1)), layout),
        "head.0.weight": stored(kernel(32, 2, (1, 1, 1)), layout),
        "dense3d.weight": np.zeros((8, 32, 3, 3, 3), np.float32),
    }


@each_layout
@pytest.mark.parametrize("features", [1, 3, 4, 5])
def test_detects_each_layout(layout, features):
    assert detect_sparse_layout(backbone(layout, features)) == layout


@each_layout
@pytest.mark.parametrize("witness", ["0.bias", "1.running_mean"])
def test_a_narrowing_layer_is_read_by_its_bias_or_batch_norm(layout, witness):
    tensors = {"0.weight": stored(kernel(32, 16), layout), witness: np.zeros(16)}
    assert detect_sparse_layout(tensors) == layout


def test_no_layout_without_shaped_sparse_kernels():
    assert detect_sparse_layout({"a": np.zeros(1728), "b": np.zeros((16, 4, 3, 3))}) is None


@pytest.mark.parametrize(
    "tensors",
    [
        {"square": kernel(16, 16)},
        {"a": stored(kernel(4, 16), "spconv1"), "b": stored(kernel(16, 32), "spconv2")},
        {LAYOUT_KEY: np.array([9.0])},
    ],
)
def test_an_unclear_layout_is_refused(tensors):
    with pytest.raises(WeightsError, match=LAYOUT_KEY):
        detect_sparse_layout(tensors)


@each_layout
def test_taps_from_shaped_and_flat_kernels(layout):
    weights = kernel(4, 6, (3, 1, 2))
    for array in (stored(weights, layout), stored(weights, layout).ravel()):
        assert np.array_equal(to_taps(array, layout, (3, 1, 2), 4, 6), weights.reshape(6, 4, 6))


@pytest.mark.parametrize("array", [kernel(6, 4), kernel(4, 5).ravel()])
def test_a_kernel_of_another_shape_is_refused(array):
    with pytest.raises(WeightsError, match="from 4 to 6 channels"):
        to_taps(array, "spconv1", (3, 3, 3), 4, 6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stride", [1, 2])
def test_one_tap_kernels_multiply_as_spconv_does(stride):
    torch, spconv = pytest.importorskip("torch"), pytest.importorskip("spconv.pytorch")
    torch.manual_seed(0)
    layer, features = spconv.SparseConv3d(4, 6, 1, stride, bias=False).eval(), torch.rand(1, 4)
    site = spconv.SparseConvTensor(features, torch.zeros(1, 4, dtype=torch.int32), [4, 4, 4], 1)
    with torch.no_grad():
        expected = layer(site).features.numpy()
    taps = to_taps(layer.weight.detach().numpy(), "spconv2", (1, 1, 1), 4, 6, strided=stride > 1)
    np.testing.assert_allclose(features.numpy() @ taps[0], expected, atol=1e-6)


@each_layout
def test_convert_keeps_the_layout_through_two_conversions(tmp_path, layout):
    save_file(backbone(layout), tmp_path / "model")
    arguments = ["convert", str(tmp_path / "model"), "--out", str(tmp_path / "a.wts.gz")]
    result = CliRunner().invoke(make_app(("convert",)), arguments)
    assert f"5 tensors, 17,152 values, sparse layout {layout}." in result.output
    convert(tmp_path / "a.wts.gz", tmp_path / "b.wts")
    flat = read_weights(tmp_path / "b.wts")
    taps = to_taps(flat["conv_input.0.weight"], detect_sparse_layout(flat), (3, 3, 3), 4, 16)
    assert np.array_equal(taps, kernel(4, 16).reshape(27, 4, 16))


def test_convert_never_overwrites_a_checkpoint(tmp_path):
    for name in ("a.pth", "b.wts"):
        save_file(backbone("spconv2"), tmp_path / name)
    before = (tmp_path / "a.pth").read_bytes()
    for out in ("a.pth", "b.wts"):
        with pytest.raises(ConfigError):
            convert(tmp_path / "b.wts", tmp_path / out)
        assert (tmp_path / out).read_bytes() == before
