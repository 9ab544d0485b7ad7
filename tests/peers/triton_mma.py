"""Times Triton's autotuned bf16 product, held to `mma.sync`, with B stored [n, k].

usage: python3 tests/peers/triton_mma.py MxNxK
"""

import os
import sys

os.environ["DISABLE_MMA_V3"] = "1"

import torch
import triton
import triton.language as tl

# Rows, columns and k of a tile, its waves and its stages.
TILES = [(128, 256, 64, 8, 3), (256, 128, 64, 8, 3), (128, 128, 64, 4, 3), (128, 128, 32, 4, 4)]
BAND = tl.constexpr(8)
SETS = 2


@triton.autotune(
    [
        triton.Config({"ROWS": m, "COLS": n, "DEPTH": k}, num_warps=waves, num_stages=stages)
        for m, n, k, waves, stages in TILES
    ],
    key=["m", "n", "k"],
)
@triton.jit
def product(a, b, d, m, n, k, ROWS: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr):
    across = n // COLS
    block = tl.program_id(0)
    down, right = tl.swizzle2d(block // across, block % across, m // ROWS, across, BAND)
    rows, cols = down * ROWS + tl.arange(0, ROWS), right * COLS + tl.arange(0, COLS)
    a += rows[:, None] * k + tl.arange(0, DEPTH)[None, :]
    b += cols[None, :] * k + tl.arange(0, DEPTH)[:, None]
    sums = tl.zeros((ROWS, COLS), tl.float32)
    for _ in range(k // DEPTH):
        sums = tl.dot(tl.load(a), tl.load(b), sums)
        a += DEPTH
        b += DEPTH
    tl.store(d + rows[:, None] * n + cols[None, :], sums.to(tl.bfloat16))


def main():
    m, n, k = map(int, sys.argv[1].split("x"))
    if m % 256 or n % 256 or k % 64:
        sys.exit("the sizes must be whole tiles of 256x256x64")

    def random(*shape):
        return (2 * torch.rand(shape, device="cuda") - 1).bfloat16()

    sets = [(random(m, k), random(n, k), random(m, n)) for _ in range(SETS)]

    def launch(a, b, d):
        return product[lambda tile: (m // tile["ROWS"] * (n // tile["COLS"]),)](a, b, d, m, n, k)

    a, b, d = sets[0]
    assert "wgmma" not in launch(a, b, d).asm["ptx"]
    torch.testing.assert_close(d.float(), a.float() @ b.float().T, rtol=0.01, atol=0.1)
    milliseconds = triton.testing.do_bench_cudagraph(
        lambda: [launch(*it) for it in sets], rep=10, return_mode="median"
    )
    print(f"{1000 * milliseconds / SETS:.1f} µs with {product.best_config}")


if __name__ == "__main__":
    main()
