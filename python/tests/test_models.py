"""Whole models, against `transformers` on the same weights as floats."""

import copy
import json
import warnings

import gguf
import pytest
import torch
import torch.distributed as dist
import transformers
from files import as_fp8, as_gguf, as_gptq, as_mxfp4, tiny, write_gguf
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import anygemm
import anygemm.torch as agt
from anygemm.torch._decode import dequantize

TOKENS = torch.arange(3, 27).view(2, 12)


def skeleton(model):
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(model.config)


def count(model, kind):
    return sum(type(it) is kind for it in model.modules())


def assert_same_logits(found, expected):
    with torch.no_grad():
        assert_close(found(TOKENS.to(found.device)).logits.cpu(), expected(TOKENS).logits, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("model_type", "architecture", "changes", "mlps", "experts"),
    [
        ("llama", "llama", {"tie_word_embeddings": True, "attention_bias": True}, 2, 0),
        ("mistral", "llama", {}, 2, 0),
        ("mixtral", "llama", {}, 0, 2),
        ("qwen2", "qwen2", {}, 2, 0),
        ("qwen2_moe", "qwen2moe", {"shared_expert_intermediate_size": 64}, 2, 2),
        ("qwen3", "qwen3", {}, 2, 0),
        ("qwen3_moe", "qwen3moe", {}, 0, 2),
        ("phi3", "phi3", {}, 0, 0),
        ("gemma2", "gemma2", {}, 2, 0),
        ("gemma3_text", "gemma3", {}, 2, 0),
    ],
)
def test_gguf(tmp_path, model_type, architecture, changes, mlps, experts):
    floats = tiny(model_type, **changes)
    path = as_gguf(floats, tmp_path / "model.gguf", architecture)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = agt.load(path, skeleton(floats))
    assert [count(model, it) for it in [nn.Linear, agt.Embedding, agt.GatedMLP, agt.Experts]] == [0, 1, mlps, experts]
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == floats.config.tie_word_embeddings
    assert_same_logits(model, floats)


def test_what_a_file_has_as_floats_stays_so(tmp_path):
    floats = tiny("mixtral", tie_word_embeddings=True)
    model = agt.load(as_gguf(floats, tmp_path / "model.gguf", "llama", lambda it: "v_proj" in it), skeleton(floats))
    assert (count(model, agt.Linear), count(model, agt.Experts)) == (2, 0)
    assert model.lm_head.weight is model.get_input_embeddings().weight
    assert_same_logits(model, floats)


@pytest.mark.parametrize(
    ("model_type", "write"),
    [
        ("llama", as_gptq),
        ("mixtral", as_gptq),
        ("qwen3_moe", as_gptq),
        ("gpt_oss", as_mxfp4),
        ("qwen3_moe", as_fp8),
        ("gpt_oss", as_fp8),
    ],
)
def test_checkpoints(tmp_path, device, model_type, write):
    floats = tiny(model_type)
    model = agt.load(write(floats, tmp_path / "model"), dtype=torch.float32, device=device)
    assert count(model, agt.GatedMLP) + count(model, agt.Experts) == 2
    assert_same_logits(model, floats)


def test_experts_that_are_quantised_only_in_part_are_decoded(tmp_path):
    floats = tiny("gpt_oss", intermediate_size=128)
    model = agt.load(as_fp8(floats, tmp_path / "model", "down_proj"))
    assert count(model, agt.Experts) == 0
    assert_same_logits(model, floats)


def test_experts_keep_a_gate_of_their_own(tmp_path, monkeypatch):
    floats = tiny("qwen3_moe")
    path, experts = as_gptq(floats, tmp_path / "model"), floats.model.layers[0].mlp.experts
    monkeypatch.setattr(
        type(experts), "_apply_gate", lambda self, both: both[..., :256].clamp(max=0.1) * both[..., 256:]
    )
    model = agt.load(path)
    assert count(model, agt.Experts) == 2
    assert_same_logits(model, floats)


def test_loading_makes_no_float_weights(tmp_path):
    floats, sizes = tiny("llama"), []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and result.is_floating_point() and not result.is_meta:
                sizes.append(result.numel())
            return result

    path = as_gguf(floats, tmp_path / "model.gguf", "llama")
    with Sizes():
        agt.load(path, skeleton(floats))
    assert max(sizes) == floats.config.hidden_size


def test_llama_3s_scaled_rotations(tmp_path):
    floats = tiny("llama")
    tensors = gguf.GGUFReader(as_gguf(floats, tmp_path / "plain.gguf", "llama")).tensors
    divisors = torch.linspace(1, 8, 32)
    tensors = {it.name: (it.data, it.tensor_type) for it in tensors} | {"rope_freqs.weight": (divisors.numpy(), None)}
    model = agt.load(write_gguf(tmp_path / "scaled.gguf", tensors), skeleton(floats))
    floats.model.rotary_emb.inv_freq /= divisors
    assert_same_logits(model, floats)


def test_files_that_dont_fit_the_model(tmp_path):
    path = as_gguf(tiny("llama"), tmp_path / "model.gguf", "llama")
    for error, said, other in [
        (anygemm.ModelError, r"ffn_gate.weight is \(128, 384\) in the files", tiny("llama", intermediate_size=64)),
        (anygemm.ModelError, "no tensor for model.layers.2", tiny("llama", num_hidden_layers=3)),
        (anygemm.UnsupportedError, "not of gpt_oss", tiny("gpt_oss")),
    ]:
        with pytest.raises(error, match=said):
            agt.load(path, other)
    with pytest.warns(UserWarning, match="no place for 9 tensors"):
        agt.load(path, tiny("llama", num_hidden_layers=1))


def test_files_that_describe_no_model(tmp_path):
    folder = as_gptq(tiny("llama"), tmp_path / "model")
    with pytest.raises(anygemm.InvalidArgumentError, match="not 'auto'"):
        agt.load(folder, dtype="auto")
    config = json.loads((folder / "config.json").read_text())
    for text in ["{", json.dumps(config | {"model_type": "vit"}), json.dumps(config | {"hidden_size": "x"})]:
        (folder / "config.json").write_text(text)
        with pytest.raises(anygemm.ModelError, match="doesn't describe"):
            agt.load(folder)
    with pytest.raises(anygemm.ModelError, match="architecture clip"):
        agt.load(write_gguf(tmp_path / "clip.gguf", {"x": (torch.ones(4).numpy(), None)}, "clip"))


@pytest.mark.parametrize("model_type", ["gemma3_text", "qwen3_moe", "gpt_oss", "gpt2"])
def test_quantize_in_place(device, model_type):
    floats = tiny(model_type)
    # These survive quantisation exactly: whole numbers of which each group has the extremes, times a power of two.
    for parameter in floats.parameters():
        if parameter.ndim > 1 and parameter.numel() > 4096:
            rows, columns = (torch.arange(it) for it in parameter.shape[-2:])
            diagonal = (rows[:, None] + columns) % 16
            codes = torch.randint(-7, 8, parameter.shape).masked_fill(diagonal == 0, -8).masked_fill(diagonal == 1, 7)
            parameter.data.copy_(codes / 128)
    model = copy.deepcopy(floats).to(device)
    assert agt.quantize(model, "int4-g32") is model
    assert not [name for name, it in model.named_parameters() if it.is_floating_point() and it.numel() > 4096]
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == floats.config.tie_word_embeddings
    assert torch.equal(dequantize(model.lm_head.weights, torch.float32).cpu(), floats.lm_head.weight)
    assert_same_logits(model, floats)


def test_quantize_changes_nothing_if_a_layer_cannot_take_its_format():
    model = tiny("llama", hidden_size=256)
    with pytest.raises(anygemm.Error, match=r"layers\.0\.mlp\.down_proj can't take q4_k.* multiple of 256"):
        agt.quantize(model, "q4_k")
    assert count(model, agt.Linear) == 0
    agt.quantize(model, lambda name: None if "down" in name else "q4_k")
    assert (count(model, nn.Linear), count(model, agt.GatedMLP)) == (2, 2)


def test_pytorchs_own_encoder_in_inference():
    torch.manual_seed(1)
    floats = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 2, 96, batch_first=True), 2).eval()
    model, x = agt.quantize(copy.deepcopy(floats), "q8_0"), torch.randn(2, 5, 64)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    assert count(model, agt.Linear) == 4
    with torch.no_grad():
        found, expected = (it(x, src_key_padding_mask=padding)[~padding] for it in [model, floats])
    assert_close(found, expected, atol=0.02, rtol=0)


def test_quantize_changes_nothing_if_the_layers_could_not_run():
    model = nn.Sequential(nn.Linear(64, 8)).double()
    with pytest.raises(anygemm.UnsupportedError, match="f64"):
        agt.quantize(model, "q8_0")
    assert count(model, nn.Linear) == 1


def test_an_mlp_that_does_more_keeps_its_own_code():
    class Clamped(transformers.models.llama.modeling_llama.LlamaMLP):
        def forward(self, x):
            return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x).clamp(-0.1, 0.1))

    model = agt.quantize(nn.Sequential(Clamped(tiny("llama").config)), "q8_0")
    assert (type(model[0]), count(model, agt.Linear)) == (Clamped, 3)


def test_peft_trains_the_same_adapters_as_over_floats(tmp_path, device):
    import peft

    floats, gradients = tiny("llama"), []
    packed = agt.load(as_gptq(floats, tmp_path / "model"), dtype=torch.float32, device=device)
    for model in [packed, floats]:
        torch.manual_seed(2)
        model = peft.get_peft_model(model.cpu(), peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
        model.to(device).train().gradient_checkpointing_enable()
        model(TOKENS.to(device), labels=TOKENS.to(device)).loss.backward()
        gradients.append({name: it.grad for name, it in model.named_parameters() if it.requires_grad})
    assert len(gradients[0]) == 2 * 7 * 2
    assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_smollm2_in_q4_k_m(request, device):
    """`transformers` dequantises the same file, and both compute in f32."""
    path = request.config.getoption("--smollm2") or pytest.skip("--smollm2 names no file")
    folder, name = path.rsplit("/", 1)
    floats = transformers.AutoModelForCausalLM.from_pretrained(folder, gguf_file=name, dtype=torch.float32)
    model = agt.load(path, dtype=torch.float32, device=device)
    assert count(model, nn.Linear) + count(model, nn.Embedding) == 0
    # "The capital of France is Paris. The capital of Germany is"
    tokens = torch.tensor([[504, 3575, 282, 4649, 314, 7042, 30, 378, 3575, 282, 4660, 314]])
    with torch.no_grad():
        found, expected = model(tokens.to(device)).logits.cpu(), floats(tokens).logits
    error, largest = (found - expected).abs().max(), expected.abs().max()
    print(f"the logits differ by at most {error:.2e}, and the largest is {largest:.1f}")
    assert error <= 1e-3
    settings = {"max_new_tokens": 4, "do_sample": False}
    assert torch.equal(model.generate(tokens.to(device), **settings).cpu(), floats.generate(tokens, **settings))


def rank_of_two(rank, folder, cases):
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    for path, floats in cases:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            whole, part = (agt.load(path, skeleton(floats), group=it) for it in [None, dist.group.WORLD])
        held = torch.tensor(
            [sum(it.numel() for it in model.parameters() if it.dtype == torch.int8) for model in [whole, part]]
        )
        assert held[1] < 0.7 * held[0]
        assert_same_logits(part, floats)
        inputs = torch.randn(2, 5, 128, generator=torch.Generator().manual_seed(1), requires_grad=True)
        gradients = [
            torch.autograd.grad(it(inputs_embeds=inputs).logits.square().mean(), inputs) for it in [part, floats]
        ]
        assert_close(*gradients, atol=1e-6, rtol=1e-3)

    # Layers by themselves: an embedding by rows, and a compiled pair whose parts are uneven.
    path, floats = cases[0]
    shard = agt.Shard("rows", 128, grain=32)
    embedding = agt.Embedding(anygemm.Weights.read(path, "token_embd.weight", rows=shard.part), shard=shard)
    assert torch.equal(embedding(TOKENS), floats.get_input_embeddings()(TOKENS))
    columns, rows = (agt.Shard(it, 384, grain=128) for it in ["columns", "rows"])
    pair = nn.Sequential(
        agt.Linear(anygemm.Weights.read(path, "blk.0.ffn_up.weight", columns=columns.part), shard=columns),
        agt.Linear(anygemm.Weights.read(path, "blk.0.ffn_down.weight", rows=rows.part), torch.ones(128), shard=rows),
    )
    mlp = floats.model.layers[0].mlp
    compiled = torch.compile(pair, fullgraph=True, backend="aot_eager")
    assert_close(compiled(inputs), mlp.down_proj(mlp.up_proj(inputs)) + 1)
    # Only the bias has a gradient, and each rank gets all of it.
    pair(inputs.detach()).sum().backward()
    assert torch.equal(pair[1].bias.grad, torch.full((128,), 10.0))
    with pytest.raises(anygemm.ShapeError, match="the shard has"):
        agt.Linear(anygemm.Weights.read(path, "blk.0.ffn_up.weight"), shard=columns)
    narrow = tiny("llama", num_key_value_heads=1)
    with pytest.warns(UserWarning, match="every rank holds all of 2 blocks"):
        model = agt.load(as_gguf(narrow, folder / f"{rank}.gguf", "llama"), skeleton(narrow), group=dist.group.WORLD)
    assert_same_logits(model, narrow)
    dist.destroy_process_group()


@pytest.mark.arrays("torch-cpu")
def test_two_ranks_on_gloo(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    llama, qwen, mixtral = (
        tiny("llama", attention_bias=True, tie_word_embeddings=True),
        tiny("qwen3_moe"),
        tiny("mixtral"),
    )
    cases = [
        (as_gguf(llama, tmp_path / "llama.gguf", "llama"), llama),
        (as_gguf(qwen, tmp_path / "qwen.gguf", "qwen3moe"), qwen),
        (as_gptq(mixtral, tmp_path / "mixtral"), mixtral),
    ]
    torch.multiprocessing.spawn(rank_of_two, (tmp_path, cases), nprocs=2)
