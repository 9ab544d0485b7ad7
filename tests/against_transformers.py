"""Checks the logits of examples/gpt2 against those of `transformers`, on each backend.

usage: against_transformers.py [--seeded] PROGRAM BACKEND...

It takes distilgpt2's published weights. With --seeded it needs no network: `transformers` makes a model of
the same shape, and saves that.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from transformers import GPT2Config, GPT2LMHeadModel

PROMPT = "A matrix is a rectangular table of numbers, and to multiply two of them you"


def worst_logit(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """The largest error of a logit, over the spread of the logits."""
    return ((ours - theirs).abs().max() / theirs.std(dim=1).mean()).item()


def divergence(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """The largest Kullback-Leibler divergence of a token's prediction, in nats."""
    return (theirs.softmax(1) * (theirs.log_softmax(1) - ours.log_softmax(1))).sum(1).max().item()


# 8-bit weights are another model, which must predict nearly the same. distilgpt2 diverges by 0.012.
CHECKS = {"full": (worst_logit, 2e-4), "int8": (divergence, 5e-2)}


def seeded(folder: Path) -> Path:
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_layer=6))
    with torch.no_grad():
        # Biases start as zeros and gains as ones, which would hide their being left out.
        for vector in (it for it in model.parameters() if it.ndim == 1):
            vector += 0.1 * torch.randn_like(vector)
    model.save_pretrained(folder)
    return folder


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeded", action="store_true")
    parser.add_argument("program")
    parser.add_argument("backends", nargs="+")
    options = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        files = ["config.json", "model.safetensors"]
        folder = seeded(Path(scratch)) if options.seeded else snapshot_download("distilbert/distilgpt2", allow_patterns=files)
        model = GPT2LMHeadModel.from_pretrained(folder).double().eval()
        saved = Path(scratch) / "logits.safetensors"
        for backend in options.backends:
            for weights, (measure, bound) in CHECKS.items():
                command = [options.program, folder, PROMPT, "--tokens", "5", "--logits", saved]
                command += ["--int8"] * (weights == "int8")
                subprocess.run(command, check=True, env=os.environ | {"ANYGEMM_BACKEND": backend})
                ours = load_file(saved)
                with torch.no_grad():
                    theirs = model(torch.tensor(ours["tokens"].astype("int64"))[None]).logits[0]
                error = measure(torch.tensor(ours["logits"]).double(), theirs)
                failed |= not error <= bound
                print(f"{backend}, {weights}: {measure.__name__} is {error:.1e} (bound {bound})", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
