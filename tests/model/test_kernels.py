"""The kernels for GPUs and TPUs, run by Pallas's interpreters and lowered for their platforms."""

import functools

import jax
import numpy as np
import pytest
from jax.experimental.pallas.tpu import InterpretParams
from jax.sharding import AbstractDevice, AbstractMesh

from unifiedqa_v2.model.attention import KERNELS
from unifiedqa_v2.model.kernels import tpu


def gpu_kernel():
    if jax.__version_info__ >= (0, 12):
        pytest.skip("GPUs get an earlier JAX, with which `make test-lowest` runs this")
    from unifiedqa_v2.model.kernels import gpu

    return gpu.attend


def interpreted(platform):
    if platform == "tpu":
        return functools.partial(tpu.attend, interpret=InterpretParams())
    return functools.partial(gpu_kernel(), interpret=True)


def operands(length, head_dim):
    rng = np.random.default_rng(0)
    vectors = rng.normal(0, 0.5, (4, 3, 2, length, head_dim)).astype("float32")
    # A packed row that ends in padding, a row of one-token segments, and one of a single segment.
    segments = [np.sort(rng.integers(1, 5, length)) % 4, 1 + np.arange(length), np.ones(length)]
    return *vectors, rng.normal(size=(2, length, length)).astype("float32"), np.int32(segments)


def with_gradients(kernel):
    @jax.jit
    def run(query, key, value, d_mixed, bias, segments):
        mixed, backward = jax.vjp(lambda *x: kernel(*x, segments), query, key, value, bias)
        return mixed, *backward(d_mixed)

    return run


@pytest.mark.parametrize(
    ("platform", "length", "head_dim"),
    # Lengths that need padding, and several tiles. A TPU's tile holds 512 queries.
    [("gpu", 300, 64), ("gpu", 256, 128), ("gpu", 40, 12), ("tpu", 600, 64), ("tpu", 100, 128)],
)
def test_values_and_gradients_are_the_plain_kernels(platform, length, head_dim):
    kernel, inputs = interpreted(platform), operands(length, head_dim)
    expected = with_gradients(KERNELS["plain"])(*inputs)
    for ours, plain in zip(with_gradients(kernel)(*inputs), expected, strict=True):
        assert np.linalg.norm(ours - plain) < 1e-5 * np.linalg.norm(plain)


@pytest.mark.parametrize("head_dim", [64, 128])
@pytest.mark.parametrize(
    ("platform", "kind", "call"),
    [("cuda", "NVIDIA H100", "triton"), ("tpu", "TPU v5p", "tpu_custom_call")],
)
def test_no_array_of_scores_is_in_the_program(platform, kind, call, head_dim):
    if platform == "cuda":
        gpu_kernel()
    *vectors, bias, segments = operands(512, head_dim)
    narrow = [x.astype(jax.numpy.bfloat16) for x in vectors]
    device = AbstractDevice(device_kind=kind, num_cores=1, platform=platform)

    def program(kernel):
        with jax.sharding.use_abstract_mesh(AbstractMesh((1,), ("data",), abstract_device=device)):
            traced = with_gradients(KERNELS[kernel]).trace(*narrow, bias, segments)
            return traced.lower(lowering_platforms=(platform,)).as_text()

    fused, scores = program("fused"), "3x2x512x512"
    assert call in fused and scores not in fused and scores in program("plain")
