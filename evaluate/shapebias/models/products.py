"""Linear layers through oneDNN, for float32 inference on a CPU. On AMD's processors torch's MKL has half its speed."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from shapebias.models import onednn

ATTENTION = inspect.signature(F.multi_head_attention_forward)
UNUSUAL_ATTENTION = (
    *("bias_k", "bias_v", "add_zero_attn", "training", "key_padding_mask", "need_weights"),
    *("use_separate_proj_weight", "static_k", "static_v", "is_causal"),
)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_plain = type(weight) in (Tensor, nn.Parameter) and weight.ndim == 2 and weight.is_contiguous()
    if not is_plain or input.ndim < 2 or not input.numel() or {input.dtype, weight.dtype} != {torch.float32}:
        return F.linear(input, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(input.contiguous(), weight, bias, "none", [], "")


def _attention(*arguments: Any, **options: Any) -> tuple[Tensor, Tensor | None]:
    """torch's own function hides its two linear layers from us."""
    bound = ATTENTION.bind(*arguments, **options)
    bound.apply_defaults()
    given = bound.arguments
    tokens, mask = given["query"], given["attn_mask"]
    is_plain = tokens is given["key"] is given["value"] and tokens.ndim == 3
    is_plain &= all(given[name] is None or given[name] is False for name in UNUSUAL_ATTENTION)
    if not is_plain or not (mask is None or (mask.ndim == 2 and mask.is_floating_point())):
        return F.multi_head_attention_forward(*arguments, **options)
    projected = _linear(tokens.transpose(0, 1), given["in_proj_weight"], given["in_proj_bias"])
    queries, keys, values = projected.unflatten(2, (3, given["num_heads"], -1)).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2).flatten(2)
    return _linear(mixed, given["out_proj_weight"], given["out_proj_bias"]).transpose(0, 1), None


REPLACEMENTS: dict[Callable, Callable] = {F.linear: _linear, F.multi_head_attention_forward: _attention}


class _FastProducts(TorchFunctionMode):
    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return REPLACEMENTS.get(function, function)(*args, **kwargs or {})


@cache
def _works() -> bool:
    rows = torch.arange(16.0).view(4, 4)
    return onednn.works(lambda: torch.equal(_linear(rows, rows, rows[0]), F.linear(rows, rows, rows[0])))


def fast_products(device: torch.device) -> AbstractContextManager:
    """For this thread, and without gradients. The model itself is not changed."""
    return _FastProducts() if device.type == "cpu" and _works() else nullcontext()
