"""Checks `anygemm run` against NumPy and the gguf package: against_numpy.py ANYGEMM BACKEND [WORD]

A word selects the tests whose names contain it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

ANYGEMM, BACKEND = Path(sys.argv[1]).resolve(), sys.argv[2]
random = np.random.default_rng(1)
folder = tempfile.TemporaryDirectory()


def run(*words, **arrays):
    """D, from these words, in which each of the arrays is NAME.npy."""
    for name, array in arrays.items():
        np.save(Path(folder.name, name), array)
    command = [ANYGEMM, "run", *words, "-o", "d.npy", "--backend", BACKEND]
    subprocess.run(command, cwd=folder.name, check=True, stdout=subprocess.DEVNULL)
    return np.load(Path(folder.name, "d.npy"))


def integers(shape, order="C"):
    return np.asarray(random.integers(-3, 4, shape), dtype=np.float32, order=order)


def check(found, expected, what):
    np.testing.assert_array_equal(found, expected, err_msg=str(what), strict=True)


def shapes_follow_matmul():
    for a_shape, b_shape in [
        ((5,), (3, 5, 2)),
        ((2, 3, 4, 5), (5,)),
        ((3, 4, 5), (5, 2)),
        ((2, 1, 4, 5), (3, 5, 2)),
        ((2, 3, 2, 4, 5), (2, 3, 2, 5, 2)),
        ((2, 1, 4, 1, 3, 5), (3, 1, 2, 5, 2)),
        ((1, 1, 4, 5), (1, 5, 1)),
        ((0, 4, 5), (1, 5, 2)),
        ((2, 0, 3, 4, 5), (2, 1, 1, 5, 2)),
        ((2, 4, 0), (2, 0, 3)),
        ((2, 0, 5), (2, 5, 3)),
    ]:
        for order in "CF":
            a, b = integers(a_shape, order), integers(b_shape)
            check(run("a.npy", "b.npy", a=a, b=b), a @ b, (a_shape, b_shape, order))
    a, b = integers((2, 1, 5, 4)), integers((3, 2, 5), "F")
    check(run("a.npy", "b.npy", "--trans-a", "--trans-b", a=a, b=b), a.mT @ b.mT, "transposed")


def c_and_the_bias_broadcast():
    a, b = integers((2, 3, 4, 5)), integers((3, 5, 6))
    for shape in [(), (6,), (4, 1), (3, 1, 6), (2, 1, 4, 1), (4, 6), (2, 3, 4, 6)]:
        v, c = integers(shape), integers((2, 1, 4, 6))
        found = run("a.npy", "b.npy", "--bias", "v.npy", "--activation", "relu", a=a, b=b, v=v)
        check(found, np.maximum(a @ b + v, 0), shape)
        found = run("a.npy", "b.npy", "--bias", "c.npy", "--c", "v.npy", "--beta", "2", c=c[0, 0, 0])
        check(found, a @ b + 2 * v + c[0, 0, 0], shape)
    x, v = integers((5,)), integers((3, 6))
    check(run("x.npy", "b.npy", "--bias", "v.npy", x=x, v=v), x @ b + v, "after a vector")


def a_gate_multiplies_two_products():
    for a_shape, b_shape in [((4, 5), (5, 6)), ((5,), (3, 5, 6)), ((2, 1, 4, 1, 3, 5), (3, 1, 2, 5, 6))]:
        a, b, up = integers(a_shape), integers(b_shape), integers(b_shape, "F")
        v, u = integers((6,)), integers((6,))
        words = ["--gate-by", "up.npy", "--bias", "v.npy", "--up-bias", "u.npy", "--activation", "relu", "--alpha", "2"]
        found = run("a.npy", "b.npy", *words, a=a, b=b, up=up, v=v, u=u)
        check(found, np.maximum(2 * a @ b + v, 0) * (2 * a @ up + u), (a_shape, b_shape))


def slots(a, b, routes):
    """Each row, or each slot, times the matrices that its routes name, as they wrap around."""
    return np.einsum("mtk,mtkn->mtn", a if a.ndim == 3 else a[:, None], b[routes % len(b)])


def routes_choose_among_experts():
    m, t, k, n, experts = 7, 3, 5, 6, 4
    b, up, v = integers((experts, k, n)), integers((experts, k, n)), integers((experts, n))
    for a_shape, order, dtype in [((m, k), "C", np.int64), ((m, t, k), "C", np.int32), ((m, t, k), "F", ">i2")]:
        a, w, c = integers(a_shape, order), integers((m, t)), integers((m, 1, n))
        r = np.asarray(random.integers(-1, experts + 1, (m, t)), dtype=dtype, order=order)
        named = ((0 <= r) & (r < experts))[..., None]
        words = ["a.npy", "b.npy", "--routes", "r.npy", "--c", "c.npy", "--beta", "2", "--bias", "v.npy"]
        biased = slots(a, b, r) + v[r % experts]
        check(run(*words, a=a, b=b, r=r, c=c, v=v), np.where(named, biased + 2 * c, 0), (a_shape, order))
        found = run(*words, "--route-weights", "w.npy", "--gate-by", "up.npy", w=w, up=up, c=c[:, 0])
        summed = np.where(named, w[..., None] * biased * slots(a, up, r), 0).sum(axis=1)
        check(found, summed + 2 * c[:, 0], (a_shape, order, "summed"))


def random_blocks(kind, shape):
    """Any bytes at all, but for scales that make weights huge or NaN."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // values, size), dtype=np.uint8)
    if kind == Type.MXFP4:
        blocks[..., 0] = random.integers(100, 140, blocks.shape[:-1])
    # Wherever a type keeps its scales, a block with one that is too large is drawn again.
    while True:
        with np.errstate(all="ignore"):
            wild = ~(abs(gguf.dequantize(blocks, kind)) < 1e6).all(axis=-1)
        if not wild.any():
            return blocks.reshape(*shape[:-1], -1)
        blocks[wild] = random.integers(0, 256, (wild.sum(), size), dtype=np.uint8)


def gguf_tensors_keep_their_values():
    tensors = {}
    kinds = [it for it in gguf.quants._type_traits if it != Type.BF16]
    assert len(kinds) == 23, kinds
    for kind in kinds:
        k = {32: 96, 64: 192, 256: 512}[gguf.GGML_QUANT_SIZES[kind][0]]
        for shape in [(37, k), (2, 3, 5, k), (k,)]:
            tensors[f"blk.{len(tensors)}.{kind.name}"] = kind, random_blocks(kind, shape)
    for kind in [Type.F32, Type.F16, Type.BF16]:
        values = random.uniform(0.1, 1, (7, 40)).astype(np.float32)
        tensors[kind.name] = kind, gguf.quantize(values, kind)

    writer = gguf.GGUFWriter(Path(folder.name, "model.gguf"), "llama")
    writer.add_custom_alignment(64)
    writer.add_token_list(["<s>", "größe", ""])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_bool("flag", True)
    writer.add_float64("wide", 0.5)
    for name, (kind, data) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    for name, (kind, data) in tensors.items():
        weights = gguf.dequantize(data, kind)
        identity = np.eye(weights.shape[-1], dtype=np.float32)
        found = run("x.npy", f"model.gguf:{name}", "--trans-b", x=identity)
        check(found, weights if weights.ndim == 1 else weights.mT, name)


def gguf_shards_share_their_tensors_and_scales():
    blocks, scales = random_blocks(Type.NVFP4, (3, 5, 128)), np.float32([0.5, 4, 2**-20])
    writer = gguf.GGUFWriter(Path(folder.name, "split.gguf"), "llama", split_max_tensors=1)
    writer.add_tensor("x", np.eye(128, dtype=np.float32))
    writer.add_tensor("experts.weight", blocks, raw_dtype=Type.NVFP4)
    writer.add_tensor("experts.scale", scales)
    writer.add_tensor("experts.input_scale", scales)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    expected = gguf.dequantize(blocks, Type.NVFP4).mT * scales[:, None, None]
    for shard in ["split-00001-of-00004.gguf", "split-00002-of-00004.gguf"]:
        check(run("split-00004-of-00004.gguf:x", f"{shard}:experts.weight", "--trans-b"), expected, shard)
    Path(folder.name, shard).rename(Path(folder.name, "renamed.gguf"))
    listed = subprocess.run([ANYGEMM, "tensors", "renamed.gguf"], cwd=folder.name, capture_output=True, text=True)
    assert "may have a scale in another shard" in listed.stdout, listed


def gguf_experts_are_gated_and_routed():
    blocks = {name: random_blocks(Type.Q4_K, (3, 5, 256)) for name in ["gate", "up"]}
    writer = gguf.GGUFWriter(Path(folder.name, "experts.gguf"), "llama")
    for name, data in blocks.items():
        writer.add_tensor(name, data, raw_dtype=Type.Q4_K)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    x, r = np.eye(256, dtype=np.float32), random.integers(0, 3, (256, 2))
    gate, up = (slots(x, gguf.dequantize(it, Type.Q4_K).mT, r) for it in blocks.values())
    found = run("x.npy", "experts.gguf:gate", "--trans-b", "--gate-by", "experts.gguf:up", "--routes", "r.npy", x=x, r=r)
    check(found, gate * up, "experts")


def archives_and_whole_numbers_are_read():
    a, b = integers((4, 5), "F"), integers((5, 600))
    for save in [np.savez, np.savez_compressed]:
        save(Path(folder.name, "m.npz"), a=a.astype(">f4"), b=b, words=np.array(["x"]), things=np.array([{}]))
        check(run("m.npz:a", "m.npz:b"), a @ b, save)
    for dtype in [np.int64, ">i8", np.int16, np.uint8, np.uint64, bool]:
        x, v = (abs(it) if np.dtype(dtype).kind == "u" else it for it in [a, b[0]])
        x, v = x.astype(dtype), v.astype(dtype)
        found = run("x.npy", "m.npz:b", "--bias", "v.npy", "--precision", "f32", x=x, v=v)
        check(found, np.float32(x @ b + v), dtype)


tests = [shapes_follow_matmul, c_and_the_bias_broadcast, gguf_tensors_keep_their_values]
tests += [gguf_shards_share_their_tensors_and_scales, archives_and_whole_numbers_are_read]
tests += [a_gate_multiplies_two_products, routes_choose_among_experts, gguf_experts_are_gated_and_routed]
tests = [test for test in tests if all(word in test.__name__ for word in sys.argv[3:])]
assert tests, "no test matches"
for test in tests:
    test()
    print(f"{test.__name__} on {BACKEND}: passed")
