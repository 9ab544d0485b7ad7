"""Quantising a float model's layers."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

import anygemm
from anygemm import InvalidArgumentError, Weights

from ._activations import recognised
from ._layers import Embedding, Experts, Linear, frozen
from ._structure import (
    embedding_scale,
    expert_weights,
    fuse_gates,
    has_usual_gate,
    is_experts,
    leave_fast_paths,
    linear_weights,
    own_gate,
    replace,
)

_M = TypeVar("_M", bound=nn.Module)


def quantize(model: _M, format: str | Callable[[str], str | None]) -> _M:
    """Replaces the model's linear layers, embeddings and experts by packed ones, one at a time, and returns it.

    `format` may be a function of a layer's name, which gives `None` for a layer that is to stay.
    """
    formats = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if _matrices(module) and (chosen := format if isinstance(format, str) else format(name)):
            _check(name, module, chosen)
            formats[name] = chosen
    # Tied layers have one tensor. Its address can't be another's, as all of them existed at the start.
    made: dict[tuple[object, ...], Weights] = {}

    def pack(values: Tensor, format: str) -> Weights:
        key = (values.device, values.data_ptr(), values.shape, values.stride(), format)
        if key not in made:
            weights = anygemm.quantize(values.detach().cpu(), format)
            made[key] = weights.apply(lambda it: frozen(torch.from_numpy(it).to(values.device)))
        return made[key]

    for name, chosen in formats.items():
        # A layer inside a module that the model has twice has been replaced under its first name.
        layer = model.get_submodule(name)
        if matrices := _matrices(layer):
            replace(model, name, _counterpart(layer, [pack(it, chosen) for it in matrices]))
    fuse_gates(model)
    leave_fast_paths(model)
    return model


def _matrices(module: Any) -> list[Tensor]:
    """The `(..., k, n)` weights that its counterpart holds, if it has one."""
    if is_experts(module):
        both, down = expert_weights(module, "gate_up_proj"), expert_weights(module, "down_proj")
        return [*both.chunk(2, -1), down] if has_usual_gate(module) else [both, down]
    weights = module.weight.T if embedding_scale(module) is not None else linear_weights(module)
    return [] if weights is None else [weights]


def _check(name: str, module: nn.Module, format: str) -> None:
    """Finds a layer that can't take its format before any has been replaced."""
    if not name:
        raise InvalidArgumentError("a lone layer can't be replaced in place: use Linear(anygemm.quantize(...))")
    for values in _matrices(module):
        if values.is_meta:
            raise InvalidArgumentError(f"{name} has no values: it is on the meta device")
        try:
            trial = anygemm.quantize(torch.zeros(values.shape[-2], 1, dtype=values.dtype, device="cpu"), format)
            anygemm.matmul(torch.zeros(1, values.shape[-2], dtype=values.dtype, device="cpu"), trial, backend="cpu")
            if isinstance(module, nn.Embedding):
                anygemm.lookup(torch.zeros(1, dtype=torch.int32, device="cpu"), trial, backend="cpu")
        except anygemm.Error as error:
            raise type(error)(f"{name} can't take {format}, tried on one column: {error}") from None


def _counterpart(module: Any, weights: list[Weights]) -> nn.Module:
    if not is_experts(module):
        scale = embedding_scale(module)
        if scale is None:
            return Linear(weights[0], module.bias)
        return Embedding(weights[0], dtype=module.weight.dtype, scale=scale)
    both, down = (getattr(module, it, None) for it in ["gate_up_proj_bias", "down_proj_bias"])
    if not has_usual_gate(module):
        return Experts(Linear(weights[0], both), None, Linear(weights[1], down), own_gate(module))
    biases = [None, None] if both is None else [it.detach().clone() for it in both.chunk(2, -1)]
    gate, up = map(Linear, weights[:2], biases)
    return Experts(gate, up, Linear(weights[2], down), recognised(module.act_fn))
