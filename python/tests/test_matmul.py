"""`anygemm.matmul` against `numpy.matmul`, on each kind of array."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ON_HOST
from numpy.testing import assert_allclose, assert_array_equal

import anygemm
from anygemm import _native


def same(found, expected):
    assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5, 7), (7, 3)),
        ((7,), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 5, 7), (7,)),
        ((4, 2, 5, 7), (7, 3)),
        ((4, 1, 5, 7), (2, 7, 3)),
        # No two of these batch axes merge, so they take several launches.
        ((2, 1, 3, 1, 5, 7), (2, 1, 2, 7, 3)),
        ((0, 7), (7, 3)),
        ((5, 0), (0, 3)),
        ((0, 5, 7), (7, 3)),
        ((2, 0, 5), (5,)),
        ((3, 9, 1), (3, 1, 0)),
    ],
    ids=str,
)
def test_shapes_follow_numpy(kind, ints, a, b):
    a, b = ints(*a), ints(*b)
    same(kind.matmul(a, b), a @ b)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [("f8", "f8", "f8"), ("f2", "f2", "f2"), ("f2", "f4", "f4"), ("f4", "f2", "f4"), ("i1", "i1", "i4")],
)
def test_the_wider_type_decides(kind, ints, a, b, result):
    a, b = ints(5, 16, dtype=a), ints(16, 8, dtype=b)
    same(kind.matmul(a, b), a.astype(result) @ b.astype(result))


def test_out_type_takes_names_and_types(kind, ints):
    a, b = ints(5, 16, dtype="f2"), ints(16, 8, dtype="f2")
    for name in ["f32", "float32", np.float32, np.dtype("f4")]:
        same(kind.matmul(a, b, out_type=name), (a @ b).astype("f4"))


def test_views_are_read_where_they_are(kind, ints):
    a, b = ints(3, 12, 20), ints(9, 21)
    views = [(np.s_[:, 1::2, 3:13], np.s_[2:, 1::2]), (np.s_[1:, :4, 1:], np.s_[:, 2:])]
    if not kind.name.startswith("torch"):
        views.append((np.s_[::-1, ::-2, 9::-1], np.s_[::-1, :10]))
    for of_a, of_b in views:
        found = anygemm.matmul(kind.put(a)[of_a], kind.put(b)[of_b].mT, backend=kind.backend)
        same(kind.get(found), a[of_a] @ b[of_b].mT)


def test_out_is_written_and_returned(kind, ints):
    a, b, whole = ints(2, 5, 7), ints(7, 3), ints(2, 6, 8)
    own = kind.put(whole)
    out, arrays = own[:, 1:, 1:7:2], (kind.put(a), kind.put(b))
    if not kind.is_mutable:
        with pytest.raises(anygemm.InvalidArgumentError, match="out can't be written"):
            anygemm.matmul(*arrays, out=out)
        return
    assert anygemm.matmul(*arrays, out=out, c=out, beta=2, backend=kind.backend) is out
    whole[:, 1:, 1:7:2] = a @ b + 2 * whole[:, 1:, 1:7:2]
    same(kind.get(own), whole)


def test_epilogue(kind, ints):
    a, b, c, bias = ints(2, 5, 16), ints(16, 8), ints(5, 8), ints(8)
    found = kind.matmul(a, b, alpha=2, c=c, beta=-1, bias=bias, activation="relu")
    same(found, np.maximum(2 * a @ b - c + bias, 0))
    same(kind.matmul(a, b, c=c), a @ b + c)
    same(kind.matmul(a, b, bias=c[:, :1].copy()), a @ b + c[:, :1])


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_factor_of_zero_reads_nothing_on_the_same_plan(kind, ints, is_gated):
    a, b, c = ints(5, 16), ints(16, 8), ints(5, 8)
    gate, times = ({"gate_by": b}, a @ b) if is_gated else ({}, 1)
    same(kind.matmul(a, b, c=c, **gate), (a @ b + c) * times)
    same(kind.matmul(a, b, c=c * np.nan, beta=0, **gate), (a @ b) * times)
    same(kind.matmul(a * np.nan, b, c=c, alpha=0, **gate), c * (not is_gated))


def test_scaled_integers_give_floats(kind, ints):
    a, b, of_a, of_b = ints(2, 5, 16, dtype="i1"), ints(16, 8, dtype="i1"), ints(2, 5, 1), ints(8)
    same(kind.matmul(a, b, scale_a=of_a, scale_b=of_b), (a * of_a) @ (b * of_b))


def test_gate(kind, ints):
    a, b, up, bias, scale = ints(5, 16), ints(16, 8), ints(16, 8), ints(8), ints(8)
    found = kind.matmul(a, b, gate_by=up, up_bias=bias, up_scale=scale, activation="relu")
    same(found, np.maximum(a @ b, 0) * (a @ up * scale + bias))


def test_groups_leave_other_rows_zero(kind, ints):
    a, b, bias, offsets = ints(9, 16), ints(3, 16, 8), ints(3, 1, 8), np.array([1, 4, 4, 7], "i4")
    expected = np.zeros((9, 8), "f4")
    expected[1:4], expected[4:7] = a[1:4] @ b[0] + bias[0], a[4:7] @ b[2] + bias[2]
    same(kind.matmul(a, b, groups=offsets, bias=bias), expected)
    if kind.is_mutable:
        expected[[0, 7, 8]] = 5
        same(kind.matmul(a, b, np.full((9, 8), 5, "f4"), groups=offsets, bias=bias), expected)


def test_routes(kind, ints):
    a, b, weights, routes = ints(3, 16), ints(4, 16, 8), ints(3, 2), np.array([[0, 3], [2, -1], [3, 3]])
    slots = np.einsum("mk,mtkn->mtn", a, b[routes]) * (routes >= 0)[..., None]
    same(kind.matmul(a, b, routes=routes), slots)
    same(kind.matmul(a, b, routes=routes, route_weights=weights), np.einsum("mtn,mt->mn", slots, weights))


@pytest.mark.parametrize("format", ["q4_k", "int4-g32-zeros", "pruned"])
def test_packed_weights(kind, ints, format):
    dtype = "f2" if format == "pruned" else "f4"
    a, values = ints(3, 256, dtype=dtype), ints(2, 256, 24, dtype=dtype)
    weights = anygemm.quantize(values, format)
    dense = anygemm.matmul(np.eye(256, dtype=dtype), weights, backend="cpu")
    if format == "pruned":
        assert ((dense == values) | (dense == 0)).all()
        assert 0.4 < np.count_nonzero(dense) / dense.size <= 0.5
    else:
        assert abs(dense - values).max() < 0.3
    assert_allclose(kind.matmul(a, weights), a @ dense, atol=1e-3, rtol=1e-5)


def test_lookup(kind, ints):
    table, indices = ints(32, 10), np.array([[9, 0, 10], [-1, 3, 3]])
    valid = ((indices >= 0) & (indices < 10))[..., None]
    for given, error in [(table, 0), (anygemm.quantize(table, "q8_0"), 0.02)]:
        found = kind.get(anygemm.lookup(kind.put(indices), kind.own(given), backend=kind.backend))
        assert_allclose(found, table.T[indices % 10] * valid, atol=error, strict=True)


def test_options_reach_the_planner(kind, ints):
    a, b = ints(5, 64), ints(64, 8)
    same(kind.matmul(a, b, compute="tf32", max_workspace=0, tuned=False, split="none", swapped=False), a @ b)
    for options, said in [({"kernel": "no-such-kernel"}, "kernel"), ({"schedule": "interwave"}, "schedule|interwave")]:
        with pytest.raises(anygemm.Error, match=said):
            kind.matmul(a, b, **options)
    if kind.name in ON_HOST and anygemm.device(kind.backend).endswith("(cpu)"):
        with pytest.raises(anygemm.UnsupportedError, match="need a GPU"):
            kind.matmul(a, b, invariant=True)
    else:
        same(kind.matmul(a, b, invariant=True), a @ b)
        same(kind.matmul(a, b, split=2), a @ b)


def test_bad_calls_raise_typed_errors(kind, ints):
    a, b = ints(4, 5, 32), ints(32, 8)
    weights = anygemm.quantize(b, "q8_0")
    cases = [
        (anygemm.ShapeError, None, (a, ints(31, 8)), {}),
        (anygemm.ShapeError, "don't broadcast", (a, ints(3, 32, 8)), {}),
        (anygemm.ShapeError, "scalar", (ints(), b), {}),
        # Either would be read past its end.
        (anygemm.ShapeError, "scale", (a, b), {"scale_a": ints(2, 5, 1)}),
        (anygemm.ShapeError, "bias", (a, b), {"bias": ints(2, 1, 1, 8)}),
        (anygemm.ShapeError, "contiguous int8", (a, anygemm.Weights(weights.data[:-1], "q8_0", (32, 8))), {}),
        (anygemm.ShapeError, "contiguous int8", (a, anygemm.Weights(weights.data, "q8_0", (2, 32, 8))), {}),
        (anygemm.UnsupportedError, "the type of B", (a, b.astype("u1")), {}),
        (anygemm.UnsupportedError, "list isn't an array", (a, [[1.0]]), {}),
        (anygemm.UnsupportedError, "Weights isn't an array", (a, b), {"c": weights}),
        (anygemm.InvalidArgumentError, "unknown activation", (a, b), {"activation": "swish"}),
        (anygemm.InvalidArgumentError, "unknown type", (a, b), {"out_type": "f128"}),
        (anygemm.InvalidArgumentError, "there is no C", (a, b), {"beta": 1}),
        (anygemm.InvalidArgumentError, "needs both", (a, b), {"block_scaled": True}),
        (anygemm.InvalidArgumentError, "split is", (a, b), {"split": 0}),
    ]
    if kind.is_mutable:
        cases.append((anygemm.UnsupportedError, "A and B can't be i64", (a.astype("i8"), b.astype("i8")), {}))
        cases.append((anygemm.UnsupportedError, "an A of f16, bf16 or f32, not f64", (a.astype("f8"), weights), {}))
        cases.append((anygemm.ShapeError, r"out is \(5, 8\)", (a, b, ints(5, 8)), {}))
        cases.append((anygemm.InvalidArgumentError, "but out is", (a, b, ints(4, 5, 8)), {"out_type": "f16"}))
    for error, said, arrays, keywords in cases:
        with pytest.raises(error, match=said):
            kind.matmul(*arrays, **keywords)


def test_a_repeated_call_makes_no_plan(kind, ints):
    kind.matmul(ints(6, 8), ints(8, 4))
    made = _native.counts()[0]
    kind.matmul(ints(6, 8), ints(8, 4), alpha=3)
    assert _native.counts()[0] == made


def test_threads_share_plans(kind, ints):
    pairs = [(ints(1 + it % 3, 16), ints(16, 8)) for it in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for (a, b), found in zip(pairs, pool.map(lambda it: kind.matmul(*it), pairs), strict=True):
            same(found, a @ b)


def test_the_cache_of_plans_is_bounded(ints):
    a, b = ints(1100, 2), ints(2, 2)
    for rows in range(len(a)):
        anygemm.matmul(a[:rows], b, backend="cpu")
    assert _native.counts()[1] == 1024


def test_other_threads_run_during_a_product():
    a, events, gate = np.ones((512, 512)), [], threading.Event()
    anygemm.matmul(a, a, backend="cpu")
    thread = threading.Thread(target=lambda: gate.wait() and events.append("other"))
    thread.start()
    # The interpreter then changes threads only where it is released.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        gate.set()
        for _ in range(500):
            if not events:
                anygemm.matmul(a, a, backend="cpu")
        events.append("done")
    finally:
        sys.setswitchinterval(interval)
    thread.join()
    assert events == ["other", "done"]


def test_what_only_numpy_has(ints):
    a, b = ints(4, 4), ints(4, 4)
    repeated = np.broadcast_to(a[0], (3, 4))
    same(anygemm.matmul(repeated, b, scale_b=np.float32(2)), 2 * repeated @ b)
    assert type(anygemm.matmul(a[0], b[0])) is np.float32
    misaligned = np.frombuffer(b"\0" + a.tobytes(), "f4", offset=1).reshape(4, 4)
    same(anygemm.matmul(misaligned, misaligned), a @ a)
    expected = a @ a
    same(anygemm.matmul(a, a, a), expected)
    with pytest.raises(anygemm.InvalidArgumentError, match="can't be written"):
        anygemm.matmul(repeated, b, repeated)
    with pytest.raises(anygemm.UnsupportedError, match="DLPack"):
        anygemm.matmul(a.astype(">f4"), b)
    with pytest.raises(MemoryError):
        anygemm.matmul(np.broadcast_to(a[0, :1], (2**30, 1)), np.broadcast_to(a[0, :1], (1, 2**30)), backend="cpu")
    assert anygemm.device("cpu").endswith("(cpu)")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_fork_multiplies_on_the_cpu_after_its_parent():
    script = """
import os, signal, numpy as np, anygemm
a = np.ones((300, 300), np.float32)
anygemm.matmul(a, a, backend="cpu")
if os.fork() == 0:
    signal.alarm(30)
    os._exit(int(anygemm.matmul(a, a, backend="cpu")[0, 0] != 300))
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"RAYON_NUM_THREADS": "2"})
