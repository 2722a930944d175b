"""What only a GPU can show: device arrays, streams and memory."""

from contextlib import suppress

import numpy as np
import pytest

from pointdet import Detector
from pointdet.backends.building import build_engine, build_options
from pointdet.errors import EngineError, InputError
from tests.support.kernel_runner import needs_gpu, open_detector
from tests.support.networks import VOXELS, cloud, small_detector, small_model
from tests.test_detector import bits, engine

pytestmark = needs_gpu

# Stands for a slow producer: the points arrive only after about 50 ms.
LATE_COPY = """
extern "C" __global__ void late_copy(float *to, const float *from, int count) {
    for (long long start = clock64(); clock64() - start < 100000000;) {}
    for (int i = threadIdx.x; i < count; i += blockDim.x) to[i] = from[i];
}"""


@pytest.fixture
def detector():
    return Detector.from_engine(engine("cuda"))


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_pytorch_tensor_is_read_after_its_stream(detector, own_stream):
    torch = pytest.importorskip("torch")
    expected, source = bits(detector(cloud())), torch.tensor(cloud(), device="cuda")
    wide = torch.zeros(400, 6, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        torch.cuda._sleep(100_000_000)
        wide[:, 1:5] = source
        assert bits(detector(wide[:, 1:5])) == expected
    assert bits(detector(source.requires_grad_())) == expected
    assert bits(detector(source[:0])) == bits(detector(cloud()[:0]))
    with pytest.raises(InputError, match="float32"):
        detector(source.double())


@pytest.mark.parametrize("count", [20, 400, 100_001])
def test_intensity_is_judged_on_the_gpu_too(detector, count):
    torch = pytest.importorskip("torch")
    points = torch.tensor(cloud(count=count, features=6), device="cuda")
    points[:, 4:] *= 255
    expected = bits(detector(points[:, :4].cpu().numpy()))
    assert bits(detector(points[:, :4])) == expected
    with pytest.raises(InputError, match="out of range"):
        detector(points[:, [0, 1, 2, 4]].contiguous())
    assert bits(detector(points[:, :4].contiguous())) == expected


def test_a_cupy_array_is_read_after_its_stream(detector):
    cupy = pytest.importorskip("cupy")
    points = cloud(count=4000)  # past the capacity, so the frame is also run again
    source, target = cupy.asarray(points), cupy.zeros_like(cupy.asarray(points))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        cupy.RawKernel(LATE_COPY, "late_copy")(
            (1,), (256,), (target, source, np.int32(points.size))
        )
        assert bits(detector(target)) == bits(detector(points))


def test_a_pycuda_array_in_its_own_context_is_read_after_the_given_stream(detector):
    driver = pytest.importorskip("pycuda.driver")
    from pycuda import compiler, gpuarray

    expected = bits(detector(cloud()))
    driver.init()
    context = driver.Device(0).make_context()
    try:
        source, target = gpuarray.to_gpu(cloud()), gpuarray.to_gpu(0 * cloud())
        stream = driver.Stream()
        late_copy = compiler.SourceModule(LATE_COPY, no_extern_c=True).get_function("late_copy")
        late_copy(target, source, np.int32(source.size), block=(256, 1, 1), stream=stream)
        assert bits(detector(target, stream=stream)) == bits(detector(source)) == expected
        assert driver.Context.get_current() == context
    finally:
        context.pop()


def test_a_pinned_buffer_may_be_reused_at_once(detector):
    torch = pytest.importorskip("torch")
    clouds = [cloud(seed, 2_000_000, clusters=3 + seed)[::-1] for seed in range(2)]
    expected = [bits(detector(points)) for points in clouds]
    buffer = torch.empty(2_000_000, 4, pin_memory=True).numpy()

    def refilled():
        for points in clouds:
            buffer[:] = points
            yield buffer
            buffer[-300_000:] = [1, 1, 1, 1]

    assert [bits(boxes) for boxes in detector.map(refilled())] == expected


@pytest.mark.parametrize("patience", [0, np.inf], ids=["shared", "alone"])
@pytest.mark.parametrize("count", [32_768, 32_769, 299_999, 300_000])
def test_every_way_of_uploading_brings_every_point(count, patience, monkeypatch):
    monkeypatch.setattr("pointdet.backends.cuda.upload.SHARED_SECONDS", patience)
    model = small_model(VOXELS, outputs=["point_data", "voxel_num"], max_points=300_000)
    points = cloud(count=count)
    np.testing.assert_array_equal(
        open_detector(model, "cuda").tensors([points])["point_data"][0, :count], points
    )


def test_closing_frees_the_memory():
    from pointdet.backends.cuda.driver import context
    from pointdet.backends.cuda.libcuda import cu

    def allocated(address):
        with context(), suppress(EngineError):
            return cu.cuMemGetAddressRange(address)[1] > 0
        return False

    detector = Detector.from_engine(engine("cuda"))
    unfinished = detector.map([cloud()] * 9)
    next(unfinished)
    unfinished.close()
    addresses = [slot.base for slot in detector.engine.runtime.slots.idle]
    addresses += detector.engine.runtime.program.constants.values()
    assert len(addresses) > 3 and all(map(allocated, addresses))
    detector.close()
    assert not any(map(allocated, addresses))


def test_an_engine_for_another_gpu_is_refused():
    own = build_options("cuda").arch
    other = build_engine(
        small_detector(), build_options("cuda", arch="sm_80" if own != 80 else "sm_90")
    )
    with pytest.raises(EngineError, match=f"--arch sm_{own}"):
        Detector.from_engine(other)
