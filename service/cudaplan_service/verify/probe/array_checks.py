"""The checks of packages that need no torch. NumPy computes what each should give."""

# ruff: noqa: UP006, UP035 (this runs on Python 3.6)
from typing import Any, Callable, Dict

from .comparison import compare


def _whole_numbers(*shape: int) -> Any:
    """Small whole numbers multiply exactly in TF32 and in float16."""
    import numpy

    return numpy.random.RandomState(sum(shape)).randint(-4, 5, shape).astype("float32")


def _convolution(image: Any, kernel: Any) -> Any:
    """With no padding, for an image in NHWC order and a kernel in HWIO order."""
    rows, columns = image.shape[1] - kernel.shape[0] + 1, image.shape[2] - kernel.shape[1] + 1
    return sum(
        image[:, i : i + rows, j : j + columns] @ kernel[i, j]
        for i in range(kernel.shape[0])
        for j in range(kernel.shape[1])
    )


def check_cupy(device: str) -> None:
    import cupy
    import numpy

    x, y = _whole_numbers(64, 256), _whole_numbers(1, 256)
    kernel = cupy.ElementwiseKernel(
        "float32 x, float32 y", "float32 z", "z = sin(x) * y + 1", "cudaplan_check"
    )
    got = kernel(cupy.asarray(x), cupy.asarray(y))
    compare("a kernel from NVRTC", cupy.asnumpy(got), numpy.sin(x) * y + 1)
    # Sorting is among the few kernels that are compiled into the wheel.
    compare("sort", cupy.asnumpy(cupy.sort(cupy.asarray(x.ravel()))), numpy.sort(x.ravel()))


def check_jax(device: str) -> None:
    import jax
    import numpy

    # This raises where JAX would otherwise only warn, and compute on the CPU.
    place = jax.devices("cpu" if device == "cpu" else "gpu")[0]

    def call(function: Callable[..., Any], *arrays: Any) -> Any:
        return numpy.asarray(jax.jit(function)(*[jax.device_put(array, place) for array in arrays]))

    def convolve(image: Any, kernel: Any) -> Any:
        order = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(image, kernel, (1, 1), "VALID", dimension_numbers=order)

    a, b = _whole_numbers(128, 96), _whole_numbers(96, 64)
    compare("a jitted function", call(lambda a, b: jax.numpy.tanh(a @ b / 64), a, b), numpy.tanh(a @ b / 64))
    image, kernel = _whole_numbers(4, 16, 16, 8), _whole_numbers(3, 3, 8, 16)
    compare("convolution (cuDNN)", call(convolve, image, kernel), _convolution(image, kernel), 1e-2)


def check_tensorflow(device: str) -> None:
    import numpy
    import tensorflow as tf

    kind = "CPU" if device == "cpu" else "GPU"
    if not tf.config.list_physical_devices(kind):
        raise RuntimeError("TensorFlow lists no GPU: it could not open one of the CUDA libraries")
    # Or else it would move to the CPU whatever the GPU cannot run.
    tf.config.set_soft_device_placement(False)
    a, b = _whole_numbers(128, 96), _whole_numbers(96, 64)
    image, kernel = _whole_numbers(4, 16, 16, 8), _whole_numbers(3, 3, 8, 16)
    with tf.device(f"/{kind}:0"):
        compare("matrix product and tanh", tf.tanh(tf.matmul(a, b) / 64).numpy(), numpy.tanh(a @ b / 64))
        got = tf.nn.conv2d(image, kernel, 1, "VALID").numpy()
        compare("convolution (cuDNN)", got, _convolution(image, kernel), 1e-2)


def check_onnxruntime(device: str) -> None:
    import numpy
    import onnxruntime
    from onnxruntime.datasets import get_example

    provider, options = "CPUExecutionProvider", onnxruntime.SessionOptions()
    if device != "cpu":
        provider = "CUDAExecutionProvider"
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        # Its documented way to find NVIDIA's wheels, from 1.21.
        if hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(get_example("sigmoid.onnx"), options, providers=[provider])
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"onnxruntime could not start its {provider}, and fell back to the CPU")
    session.disable_fallback()
    x = _whole_numbers(3, 4, 5)
    compare("its sample model", session.run(None, {"x": x})[0], 1 / (1 + numpy.exp(-x)))


def check_ctranslate2(device: str) -> None:
    """Converting between types is all that it computes without a model."""
    import ctranslate2
    import numpy

    x = _whole_numbers(64, 256) / 3
    there = ctranslate2.StorageView.from_array(x).to_device(getattr(ctranslate2.Device, device))
    rounded = there.to(ctranslate2.DataType.float16).to(ctranslate2.DataType.float32)
    got = numpy.array(rounded.to_device(ctranslate2.Device.cpu))
    compare("conversion to float16 and back", got, x.astype("float16").astype("float32"), 1e-6)


def check_faiss(device: str) -> None:
    import faiss
    import numpy

    points, queries = _whole_numbers(512, 32), _whole_numbers(24, 32)
    index = faiss.IndexFlatL2(32)
    if device != "cpu":
        resources = faiss.StandardGpuResources()
        resources.setTempMemory(1 << 26)
        index = faiss.index_cpu_to_gpu(resources, 0, index)
    index.add(points)
    wanted = numpy.sort(((queries[:, None] - points) ** 2).sum(-1))[:, :4]
    compare("nearest neighbours", index.search(queries, 4)[0], wanted)


CHECKS: Dict[str, Callable[[str], None]] = {
    "ctranslate2": check_ctranslate2,
    "cupy": check_cupy,
    "faiss": check_faiss,
    "jax": check_jax,
    "onnxruntime": check_onnxruntime,
    "tensorflow": check_tensorflow,
}
