"""Times the CPU backend beside NumPy's OpenBLAS, and prints the table of docs/performance.md.

The two take turns, with the same number of threads. OpenBLAS multiplies f32 in every case.
"""

import argparse
import json
import os
import statistics
import subprocess
import time

N = K = 4096
MILLIS = 150
# The type of A, that of B, and the layouts of A, B and D.
CASES: list[tuple[str, str, str]] = [
    ("f32", "q4_k", "rcr"),
    ("f16", "q4_k", "rcr"),
    ("f32", "q8_0", "rcr"),
    ("f16", "q8_0", "rcr"),
    ("f32", "f16", "rcr"),
    ("f16", "f16", "rcr"),
    ("f32", "f32", "rcr"),
    ("f32", "f32", "rrr"),
]


def ours(command: str, rows: list[int], a: str, b: str, layout: str) -> list[float]:
    """The median milliseconds of a product, for each count of rows."""
    shapes = [f"{m}x{N}x{K}" for m in rows]
    kind = ["--precision", a, "--layout", layout] + ([] if a == b else ["--weights", b])
    bench = [command, "bench", *shapes, *kind, "--backend", "cpu", "--millis", str(MILLIS), "--json"]
    printed = subprocess.run(bench, check=True, capture_output=True).stdout
    return [case["us"] / 1e3 for case in json.loads(printed)]


def theirs(rows: list[int], layout: str) -> list[float]:
    """The same for OpenBLAS."""
    import numpy as np  # OpenBLAS reads its number of threads as it loads.

    rng = np.random.default_rng(0)
    b = rng.random((K, N), np.float32) - 0.5
    b = b.T if layout[1] == "c" else b
    medians = []
    for m in rows:
        a, d = rng.random((m, K), np.float32) - 0.5, np.empty((m, N), np.float32)
        times: list[float] = []
        while len(times) < 3 or sum(times) < MILLIS:
            start = time.perf_counter()
            np.matmul(a, b, out=d)
            times.append((time.perf_counter() - start) * 1e3)
        medians.append(statistics.median(times))
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="a release build of anygemm")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 128])
    parser.add_argument("--turns", type=int, default=3, help="each side's best turn is kept")
    args = parser.parse_args()
    # A build of OpenBLAS with OpenMP heeds only the second.
    os.environ |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"], str(args.threads))

    print("| A | B | " + " | ".join(f"m = {m}, ms | OpenBLAS | Ratio" for m in args.rows) + " |")
    print("|---" * (2 + 3 * len(args.rows)) + "|")
    for a, b, layout in CASES:
        turns = [(ours(args.command, args.rows, a, b, layout), theirs(args.rows, layout)) for _ in range(args.turns)]
        best = ([min(times) for times in zip(*side, strict=True)] for side in zip(*turns, strict=True))
        cells = [f"{own:.1f} | {peer:.1f} | {peer / own:.2f}" for own, peer in zip(*best, strict=True)]
        stored = ", stored [k, n]" if layout[1] == "r" else ""
        print(f"| {a} | {b}{stored} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
