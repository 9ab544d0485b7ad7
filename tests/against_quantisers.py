"""Checks layers that the quantisers' own packages wrote: against_quantisers.py ANYGEMM BACKEND...

Each function gives cases: a label, the tensors of the layer `up`, its `quantization_config`, and the weights
[n, k] as the same package reads them back.
"""

import importlib.util
import itertools
import json
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

ANYGEMM, BACKENDS = Path(sys.argv[1]).resolve(), sys.argv[2:]
N, K = 160, 512
torch.manual_seed(1)
torch.set_grad_enabled(False)


def bare(package):
    """Lets a package's modules be imported without its start, which needs a GPU's libraries."""
    sys.modules[package] = module = types.ModuleType(package)
    folder = Path(*package.split("."))
    module.__path__ = [str(Path(next(it for it in sys.path if Path(it, folder).is_dir()), folder))]
    return module


def weights(n=N, k=K):
    return torch.randn(n, k) * torch.rand(n, 1) / 8


def linear_with_grid(bits, groups, least_zero=0):
    """A layer, and for each column and group a scale and a zero point that reach all its weights."""
    layer, most = torch.nn.Linear(K, N, bias=False), 2**bits - 1
    scales = (torch.rand(N, int(groups.max()) + 1) / 64 + 0.001).half().float()
    zeros = torch.randint(least_zero, most + 1, scales.shape).float()
    layer.weight.data = (torch.randint(0, most + 1, (N, K)) - zeros[:, groups]) * scales[:, groups]
    return layer, scales, zeros


def auto_gptq():
    bare("auto_gptq")
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear

    for bits, group, desc_act in [(4, 128, False), (4, 32, True), (4, -1, False), (8, 128, True), (2, 64, False)]:
        packed = QuantLinear(bits, group, K, N, bias=False)
        groups = packed.g_idx[torch.randperm(K)] if desc_act else packed.g_idx
        # Its own packing loses a zero point of 0.
        layer, scales, zeros = linear_with_grid(bits, groups.long(), least_zero=1)
        packed.pack(layer, scales, zeros, groups)
        config = {"quant_method": "gptq", "bits": bits, "group_size": group, "desc_act": desc_act}
        yield (bits, group, desc_act), packed.state_dict(), config, layer.weight


def gptqmodel():
    bare("gptqmodel").DEBUG_ON = False
    bare("gptqmodel.models")
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    for name, bits, desc_act in itertools.product(["gptq", "gptq_v2"], [2, 4, 8], [False, True]):
        packed = TorchLinear(bits, 64, sym=False, desc_act=desc_act, in_features=K, out_features=N)
        groups = ((torch.randperm(K) if desc_act else torch.arange(K)) // 64).int()
        layer, scales, zeros = linear_with_grid(bits, groups.long())
        packed.pack_original(layer, scales, zeros, groups)
        if name == "gptq":
            convert_gptq_v2_to_v1_format_module(packed, types.SimpleNamespace(bits=bits, pack_dtype=torch.int32))
        config = {"quant_method": "gptq", "bits": bits, "group_size": 64, "desc_act": desc_act}
        config |= {"checkpoint_format": name, "meta": {"quantizer": ["gptqmodel:7.7.0"]}}
        yield (name, bits, desc_act), packed.state_dict(), config, layer.weight


def autoawq():
    bare("awq")
    spec = importlib.util.spec_from_file_location("gemm", Path(sys.modules["awq"].__path__[0], "modules/linear/gemm.py"))
    spec.loader.exec_module(gemm := importlib.util.module_from_spec(spec))
    for group in [128, 32, -1]:
        layer, scales, zeros = linear_with_grid(4, torch.arange(K) // (K if group < 0 else group))
        packed = gemm.WQLinear_GEMM.from_linear(layer, 4, K if group < 0 else group, scales=scales.T, zeros=zeros.T)
        config = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "gemm", "zero_point": True}
        yield group, packed.state_dict(), config, layer.weight


def compressed_tensors():
    from compressed_tensors import BaseCompressor
    from compressed_tensors import quantization as ct
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    def scheme(**args):
        return ct.QuantizationScheme(targets=["Linear"], weights=ct.QuantizationArgs(**args))

    def preset(name):
        return ct.preset_name_to_scheme(name, ["Linear"])

    cases = [("pack-quantized", preset(name)) for name in ["W4A16", "W4A16_ASYM", "W8A16"]]
    cases += [("pack-quantized", scheme(num_bits=it, strategy="channel", symmetric=False)) for it in [2, 4, 8]]
    cases += [("int-quantized", preset("W8A8")), ("int-quantized", scheme(group_size=64, symmetric=False))]
    cases += [("float-quantized", preset(name)) for name in ["FP8", "FP8_DYNAMIC", "FP8_BLOCK"]]
    cases += [("nvfp4-pack-quantized", preset("NVFP4A16")), ("mxfp4-pack-quantized", preset("MXFP4A16"))]
    cases += [("mxfp8-quantized", preset("MXFP8A16"))]
    for name, scheme_of_layer in cases:
        args, state = scheme_of_layer.weights, {"weight": weights()}
        block = {"tensor": (N, K), "channel": (1, K), "block": args.block_structure}.get(args.strategy)
        rows, depth = block or (1, args.group_size)
        padded = torch.nn.functional.pad(state["weight"], (0, 0, 0, -N % rows)).reshape(-1, rows, K // depth, depth)
        least, most = padded.amin((1, 3)), padded.amax((1, 3))
        if "nvfp4" in name:
            state["weight_global_scale"] = generate_gparam(least.min(), most.max())
        scale, zero = calculate_qparams(least, most, args, state.get("weight_global_scale"))
        compressor = BaseCompressor.get_value_from_registry(name)
        state = compressor.compress({**state, "weight_scale": scale, "weight_zero_point": zero}, scheme_of_layer)
        config = ct.QuantizationConfig(config_groups={"group_0": scheme_of_layer}, format=name).model_dump(mode="json")
        expected = compressor.decompress(state, scheme_of_layer)["weight"]
        yield (name, args.num_bits, args.strategy, args.symmetric), state, config, expected


def bitsandbytes():
    from bitsandbytes import functional

    for k, block, nested, storage in [
        (K, 64, False, torch.uint8),
        (K, 64, True, torch.bfloat16),
        (576, 128, True, torch.uint8),
        (K, 4096, False, torch.uint8),
    ]:
        flags = {"blocksize": block, "compress_statistics": nested, "quant_type": "nf4", "quant_storage": storage}
        codes, state = functional.quantize_4bit(weights(N, k), **flags)
        tensors = {f"weight.{key}": it for key, it in state.as_dict(packed=True).items()}
        expected = functional.dequantize_4bit(codes, state)
        yield (k, block, nested), {"weight": codes, **tensors}, {"quant_method": "bitsandbytes"}, expected


def modelopt():
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    config = {"quant_method": "modelopt"}
    codes, scale, outer = NVFP4QTensor.quantize(weights(), 16)
    tensors = {"weight": codes._quantized_data, "weight_scale": scale, "weight_scale_2": outer}
    expected = codes.dequantize(scale=scale, double_scale=outer, block_sizes={-1: 16})
    yield "nvfp4", {**tensors, "input_scale": torch.ones(())}, config, expected
    for flags in [{}, {"axis": 0}, {"block_sizes": {-1: 128, -2: 128}}]:
        codes, scale = FP8QTensor.quantize(weights(256), **flags)
        expected = codes.dequantize(scale=scale, block_sizes=flags.get("block_sizes"))
        yield ("fp8", flags), {"weight": codes._quantized_data, "weight_scale": scale}, config, expected


def transformers():
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Quantize
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    config = FineGrainedFP8Config()
    state = Fp8Quantize(types.SimpleNamespace(quantization_config=config)).convert({"up.weight": [weights(256)]})
    state = {key.removeprefix("up."): it for key, it in state.items()}
    expected = state["weight"].float() * state["weight_scale_inv"].kron(torch.ones(128, 128))
    yield "fp8", state, config.to_dict(), expected
    # Only a GPU can write MXFP4, so transformers reads random blocks.
    blocks = torch.randint(0, 256, (3, N, K // 32, 16), dtype=torch.uint8)
    scales = torch.randint(110, 130, blocks.shape[:-1], dtype=torch.uint8)
    expected = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT
    yield "mxfp4", {"experts_blocks": blocks, "experts_scales": scales}, {"quant_method": "mxfp4"}, expected


def check(label, tensors, config, expected):
    with tempfile.TemporaryDirectory() as folder:
        save_file({f"up.{key}": it.contiguous().clone() for key, it in tensors.items()}, Path(folder, "m.safetensors"))
        Path(folder, "config.json").write_text(json.dumps({"quantization_config": config}))
        listed = json.loads(subprocess.check_output([ANYGEMM, "tensors", folder, "--json"]))
        [layer] = [it for it in listed if it["name"] != "up.input_scale"]
        assert layer["usable"] and layer["shape"] == list(expected.shape), (label, layer)
        np.save(Path(folder, "a.npy"), np.eye(expected.shape[-1], dtype=np.float32))
        for backend in BACKENDS:
            command = [ANYGEMM, "run", "a.npy", f".:{layer['name']}", "--trans-b", "-o", "d.npy", "--backend", backend]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            # Some packages round what they read back to bf16.
            found, error = np.load(Path(folder, "d.npy")), 2 * torch.finfo(expected.dtype).eps
            np.testing.assert_allclose(found, expected.float().mT.numpy(), rtol=error, err_msg=str(label))
        print(f"{label} as {layer['type']}: passed", flush=True)


for package in [auto_gptq, gptqmodel, autoawq, compressed_tensors, bitsandbytes, modelopt, transformers]:
    for label, *case in package():
        check((package.__name__, label), *case)
