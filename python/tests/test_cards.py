"""Streams, memory and contexts, for arrays on a card."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anygemm
from anygemm import _native

#: A card takes about a tenth of a second for so many cycles.
CYCLES = 200_000_000


def test_arrays_must_be_together(card, ints):
    a = card.put(ints(4, 4))
    with pytest.raises(anygemm.InvalidArgumentError, match="B is on the host, but A is on cuda:0"):
        anygemm.matmul(a, ints(4, 4))
    with pytest.raises(anygemm.InvalidArgumentError, match="the backend is wgpu"):
        anygemm.matmul(a, a, backend="wgpu")
    with pytest.raises(anygemm.InvalidArgumentError, match="must be on the host"):
        anygemm.quantize(a, "int4")
    if card.is_mutable:
        with pytest.raises(anygemm.OverlapError):
            anygemm.matmul(a, a, a)


@pytest.mark.arrays("torch-cuda")
def test_pytorch_lends_its_stream_and_its_allocator():
    import torch

    a = torch.zeros(256, 65536, device="cuda", dtype=torch.half)
    anygemm.matmul(a, a.T, split=4)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(CYCLES)
        a[:, :3] = 1
        d = anygemm.matmul(a, a.T, split=4)
        assert not torch.cuda.current_stream().query()
        assert torch.cuda.memory_allocated() - before == d.nbytes
        assert (d == 3).all()


@pytest.mark.arrays("torch-cuda")
def test_a_capture_survives_the_eviction_of_a_plan_and_its_kernel():
    import torch

    a, graph = torch.ones(40, 40, device="cuda"), torch.cuda.CUDAGraph()
    anygemm.matmul(a, a, activation="squared-relu")
    host = np.ones((1024, 2), "f4")
    for rows in range(1023):
        anygemm.matmul(host[:rows], host[:2], backend="cpu")
    with torch.cuda.graph(graph):
        d = anygemm.matmul(a, a, activation="relu")
    a.fill_(2)
    graph.replay()
    assert (d == 160).all()


@pytest.mark.arrays("cupy-cuda")
def test_cupy_lends_its_stream_and_its_allocator():
    import cupy

    a, pool = cupy.zeros((64, 64), "f4"), cupy.get_default_memory_pool()
    source = f"""extern "C" __global__ void late(float* a) {{
        for (long start = clock64(); clock64() - start < {CYCLES};);
        for (int at = 0; at < 64 * 64; at++) a[at] = 1;
    }}"""
    anygemm.matmul(a, a)
    cupy.cuda.Device().synchronize()
    before = pool.used_bytes()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.RawKernel(source, "late")((1,), (1,), (a,))
        d = anygemm.matmul(a, a)
        assert not stream.done
        assert pool.used_bytes() - before == d.nbytes
        assert (d.get() == 64).all()


@pytest.mark.arrays("jax-cuda")
def test_jax_makes_our_stream_wait():
    import jax
    import jax.numpy as jnp

    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 2000, lambda _, it: it + 1, x))
    for start in range(3):
        a = slow(jnp.full((2048, 2048), start, "f4")) - 1999
        d = anygemm.matmul(a.astype(jnp.bfloat16), jnp.ones((2048, 8), jnp.bfloat16))
        assert (d.dtype, d.device) == (jnp.bfloat16, a.device)
        assert (d == 2048 * (start + 1)).all()


@pytest.mark.arrays("torch-cuda", "cupy-cuda")
def test_frameworks_dont_mix_on_a_card():
    import cupy
    import torch

    with pytest.raises(anygemm.InvalidArgumentError, match="different frameworks"):
        anygemm.matmul(torch.ones(2, 2, device="cuda"), cupy.ones((2, 2), "f4"))


@pytest.mark.arrays("open-model")
def test_a_launch_is_captured_and_its_plan_kept(ints):
    from card_model import Open, driver, made_by

    a, kept, graph = Open.of(ints(9, 9)), _native.counts()[2], ctypes.c_void_p()
    waits = driver.model_waits()
    assert driver.cuStreamBeginCapture_v2(Open.stream, 0) == 0
    d = anygemm.matmul(a, a)
    assert driver.cuStreamEndCapture(Open.stream, ctypes.byref(graph)) == 0
    assert (a.handshakes, driver.model_waits(), _native.counts()[2]) == ([-1, -1], waits, kept + 1)
    a.host[...] = ints(9, 9)
    assert driver.cuGraphLaunch(made_by(driver.cuGraphInstantiateWithFlags, graph, 0), None) == 0
    assert_array_equal(d.host, a.host @ a.host)


@pytest.mark.arrays("closed-model")
def test_a_handshake_names_our_stream_and_our_memory_is_freed(ints):
    from card_model import Closed, driver

    a = Closed.of(ints(9, 9))
    anygemm.matmul(a, a)
    waits, allocations = driver.model_waits(), driver.model_allocations()
    for _ in range(5):
        anygemm.matmul(a, a)
    assert driver.model_waits() - waits == 5
    assert driver.model_allocations() == allocations
    # The numbers up to 2 name default streams.
    assert len(set(a.handshakes)) == 1
    assert a.handshakes[0] > 2


@pytest.mark.arrays("open-model", "closed-model")
def test_the_threads_context_stays_current(card):
    from card_model import driver, made_by

    a, other = card.put(np.ones((3, 3), "f4")), made_by(driver.cuDevicePrimaryCtxRetain, 1)
    driver.cuCtxSetCurrent(other)
    assert (card.get(anygemm.matmul(a, a)) == 3).all()
    assert made_by(driver.cuCtxGetCurrent).value == other.value


@pytest.mark.arrays("torch-cuda")
def test_autograd_notices_that_a_saved_tensor_was_written():
    import torch

    x, saved = torch.ones(4, 4, device="cuda", requires_grad=True), torch.ones(4, 4, device="cuda")
    y = (x * saved).sum()
    anygemm.matmul(x.detach(), x.detach(), saved)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()
