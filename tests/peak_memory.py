"""`anygemm run` keeps within twice its input files and 500 MiB of host memory.

    peak_memory.py ANYGEMM BACKEND [SIDE ...]

The sides are 4096 and 12953, which has ten times the data, unless others are given. Software Vulkan
keeps its buffers in host memory, so the bound isn't for it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

MIB = 1 << 20


def save(path: Path, side: int, value: float) -> int:
    """Row by row, because a child's peak starts at this process's own."""
    row = np.full(side, value, "<f4").tobytes()
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (side, side)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(row for _ in range(side))
    return path.stat().st_size


def peak(command: list[str | Path]) -> int:
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, f"{command} failed"
    return usage.ru_maxrss * 1024


def main(anygemm: str, backend: str, *sides: str) -> None:
    fits = True
    for side in map(int, sides or ("4096", "12953")):
        with tempfile.TemporaryDirectory() as folder:
            a, b, d = (Path(folder, f"{name}.npy") for name in "abd")
            files = save(a, side, 0.5) + save(b, side, 4.0)
            found, most = peak([anygemm, "run", a, b, "-o", d, "--backend", backend]), 2 * files + 500 * MIB
            assert (np.load(d, mmap_mode="r")[:: side - 1] == 2 * side).all(), "D is wrong"
        print(f"{backend} {side}³: {found / MIB:.0f} MiB of {most / MIB:.0f}, for inputs of {files / MIB:.0f}")
        fits &= found <= most
    sys.exit(0 if fits else "over the bound")


if __name__ == "__main__":
    main(*sys.argv[1:])
