import cv2
import pytest

from pointdet.errors import ConfigError
from tests.importers.caffe_net import BLOBS, INPUT, PROTOTXT, caffemodel, import_caffe, layer
from tests.importers.samples import assert_close, noise, run_block

BEV = noise(1, 4, 13, 18)


def assert_matches_opencv(folder, prototxt, model=b""):
    written = import_caffe(folder, prototxt, model)
    files = [folder / "net.prototxt", *[folder / "net.caffemodel"] * bool(model)]
    net = cv2.dnn.readNetFromCaffe(*map(str, files))
    net.enableWinograd(False)
    net.setInput(BEV)
    for found, expected in zip(
        run_block(written, BEV[0]), net.forward([*written.outputs]), strict=True
    ):
        assert_close(found, expected[0])
    return written


def test_every_layer_matches_opencv(tmp_path):
    written = assert_matches_opencv(tmp_path, PROTOTXT, caffemodel(BLOBS))
    assert list(written.outputs) == ["scores", "excited"]


@pytest.mark.parametrize("kind", ["MAX", "AVE"])
@pytest.mark.parametrize(
    "window",
    [
        "kernel_size: 2 stride: 2",
        "kernel_size: 3 stride: 2",
        "kernel_size: 3 stride: 2 pad: 1",
        "kernel_size: 2 stride: 2 pad: 1",
        "kernel_size: 3 stride: 3 pad: 1",
        "kernel_size: 3 stride: 2 ceil_mode: false",
        "kernel_h: 4 kernel_w: 5 stride_h: 4 stride_w: 3 pad_h: 0 pad_w: 2",
        "global_pooling: true",
    ],
)
def test_pooling_rounds_as_caffe_does(tmp_path, kind, window):
    options = f"pooling_param {{ pool: {kind} {window} }}"
    assert_matches_opencv(tmp_path, INPUT + layer("pool", "Pooling", "bev", None, options))


@pytest.mark.parametrize(
    "header",
    [
        'input: "bev" input_dim: 1 input_dim: 4 input_dim: 13 input_dim: 18\n',
        layer("bev", "Input", "", None, "input_param { shape { dim: [8, 4, 13, 18] } }"),
        "\ufeff# saved on Windows\r\n" + INPUT,
        INPUT + layer("loss", "SoftmaxWithLoss", "bev", None, "include { phase: TRAIN }"),
    ],
)
def test_ways_to_declare_the_input(tmp_path, header):
    written = import_caffe(tmp_path, header + layer("out", "ReLU", "bev"))
    assert_close(run_block(written, BEV[0])[0], BEV[0].clip(0))


CONV = "convolution_param { num_output: 6 kernel_size: 1 %s }"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (layer("r", "ReLU", "bev", "bev"), "layer 'r' .* in place on the input 'bev'"),
        (layer("n", "LRN", "bev", None, "lrn_param { beta: 1 }"), r"'n' \('LRN'\): not supported"),
        (layer("conv", "Convolution", "bev", None, CONV % "hole: 2"), 'no field named "hole"'),
        (layer("conv", "Convolution", "bev", None, CONV % "axis: 2"), "axis is 2"),
        (layer("conv", "Convolution", "bev", None, CONV % ""), "has 72 values for it where"),
        (layer("new", "Convolution", "bev", None, CONV % ""), "has 0 values for it where"),
        (layer("prelu", "ReLU", "bev"), "more blobs for it"),
        (layer("r", "ReLU", "other"), "no earlier layer has the top 'other'"),
        (
            layer("bn", "BatchNorm", "bev", None, "batch_norm_param { use_global_stats: false }"),
            "training",
        ),
        (layer("p", "Pooling", "bev", None, "pooling_param { pool: STOCHASTIC }"), "STOCHASTIC"),
        (
            layer("p", "Pooling", "bev", None, "pooling_param { kernel_size: 1 stride: 2 }"),
            "outside",
        ),
        ('layers { name: "old" type: RELU }', "upgrade_net_proto_text"),
        ("layer { name: ", "cannot be read as a deploy prototxt"),
        ("", "no outputs"),
    ],
)
def test_refusals_name_the_layer_and_the_cause(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        import_caffe(tmp_path, INPUT + text, caffemodel(BLOBS))


def test_a_cut_caffemodel_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="cut short"):
        import_caffe(tmp_path, PROTOTXT, caffemodel(BLOBS)[:-5])
