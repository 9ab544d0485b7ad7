"""Tries each value of `compute` on the activations of SmolLM2-135M-Instruct, whose outliers are thousands of times the rest.

usage: activations.py ANYGEMM BACKEND TARGET

Each layer's weights are Q4_0. A conversion that the target has no kernel for is listed as not run.
"""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "A matrix is a rectangular table of numbers, and to multiply two of them you take each row of the first"
Q4_0 = gguf.GGMLQuantizationType.Q4_0
# For each `compute`: the type in its kernels' names, and the most error of a row of D, over that row's length.
# For 8 bits that is a quarter of what Q4_0 loses.
COMPUTES = {"split": ("f16", 1e-6), "f16": ("f16", 1e-3), "bf16": ("bf16", 8e-3), "i8": ("i8", 0.1), "fp8": ("fp8", 0.1)}


def hardest_layers() -> list[tuple[np.ndarray, np.ndarray]]:
    """The input and the weights of each kind of linear layer, at the depth where its input's outliers are largest."""
    model, found = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), {}

    def keep(kind: str, layer: torch.nn.Linear, inputs: tuple[torch.Tensor]) -> None:
        found.setdefault(kind, []).append((inputs[0][0].numpy(), layer.weight.detach().numpy()))

    for name, layer in model.model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(functools.partial(keep, name.split(".")[-1]))
    with torch.no_grad():
        model(**AutoTokenizer.from_pretrained(MODEL)(PROMPT, return_tensors="pt"))
    return [max(layers, key=lambda it: outlier(it[0])) for layers in found.values()]


def outlier(a: np.ndarray) -> float:
    return float((abs(a).max(1) / np.median(abs(a), 1)).max())


def errors(found: np.ndarray, exact: np.ndarray) -> np.ndarray:
    return np.linalg.norm(found - exact, axis=1) / np.linalg.norm(exact, axis=1)


def multiply(command: list[str], a: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch, "a.npy"), a)
        writer = gguf.GGUFWriter(Path(scratch, "b.gguf"), "llama")
        writer.add_tensor("b", blocks, raw_dtype=Q4_0)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        operands = ["a.npy", "b.gguf:b", "--trans-b", "-o", "d.npy"]
        subprocess.run(command + operands, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        return np.load(Path(scratch, "d.npy"))


def main() -> None:
    anygemm, backend, target = str(Path(sys.argv[1]).resolve()), *sys.argv[2:]
    layers = [(a, weights, gguf.quantize(weights, Q4_0)) for a, weights in hardest_layers()]
    exact = [a.astype(np.float64) @ gguf.dequantize(blocks, Q4_0).T for a, _, blocks in layers]

    def report(name: str, products: list[np.ndarray]) -> float:
        rows = np.concatenate([errors(*pair) for pair in zip(products, exact, strict=True)])
        print(f"{name}: the median row is off by {np.median(rows):.1e}, and the worst by {rows.max():.1e}")
        return rows.max()

    print(f"The largest element of a row is up to {max(outlier(it[0]) for it in layers):.0f} times its median.")
    report("Q4_0 itself", [a @ weights.T for a, weights, _ in layers])
    run = [anygemm, "run", "--backend", backend, "--target", target]
    report("exact", [multiply(run, a, blocks) for a, _, blocks in layers])
    for compute, (dtype, most) in COMPUTES.items():
        listing = ["kernels", "--target", target, "--precision", "f32", "--weights", "q4_0", "--compute", compute, "--json"]
        names = [it["name"] for it in json.loads(subprocess.check_output([anygemm, *listing])) if f"-{dtype}-" in it["name"]]
        if not names:
            print(f"{compute}: not run")
            continue
        converting = [*run, "--compute", compute, "--kernel", names[-1]]
        assert report(compute, [multiply(converting, a, blocks) for a, _, blocks in layers]) <= most


if __name__ == "__main__":
    main()
