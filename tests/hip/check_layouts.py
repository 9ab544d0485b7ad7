"""Compares the host model's lane layouts with AMD's: check_layouts.py LAYOUTS_PROGRAM TABLES

TABLES holds the output of AMD's amd_matrix_instruction_calculator: an index.csv that names, for each
instruction, tables of row,col,lane,vgpr,bit_lo,bits.
"""

import csv
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

# The tables have no f64 instruction.
UNLISTED = {("cdna2", "v_mfma_f64_16x16x4f64")}


def rows(path: Path) -> list[dict[str, str]]:
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def places(path: Path) -> set[tuple[int, ...]]:
    numbers = ({name: int(value) for name, value in row.items()} for row in rows(path))
    return {(it["row"], it["col"], it["lane"], 32 * it["vgpr"] + it["bit_lo"], it["bits"]) for it in numbers}


def main(program: str, tables: Path) -> None:
    model = defaultdict(set)
    for line in subprocess.check_output([program], text=True).splitlines():
        arch, instruction, operand, *place = line.split()
        model[arch, instruction, operand].add(tuple(map(int, place)))
    index = {(row["arch"], row["instruction"]): row for row in rows(tables / "index.csv")}
    listed = [key for key in model if key[:2] not in UNLISTED]
    wrong = [key for key in listed if model[key] != places(tables / index[key[:2]][key[2]])]
    if wrong or not listed:
        sys.exit(f"these layouts aren't AMD's: {wrong}")
    print(f"{len(listed)} layouts of {len({key[:2] for key in listed})} instructions are AMD's")
    print("not checked, for want of a table:", *(name for _, name in UNLISTED))


main(sys.argv[1], Path(sys.argv[2]))
