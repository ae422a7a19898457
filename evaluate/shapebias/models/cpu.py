"""The same convolutions in less time, for float32 on a CPU."""

import copy
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import torch
from timm.models.resnet import ResNet
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from shapebias.models import onednn
from shapebias.models.small import SmallNetwork
from synthgen.kernels import strided, winograd

SMALLEST_WINOGRAD_WIDTH, SMALLEST_STRIDED_WIDTH = 64, 32
LARGEST_TINY_SIDE = 2
STRIDED_SIDES = range(3, 17)

Window = tuple[Any, ...]


def _windows(x: torch.Tensor, stride: int) -> Iterator[tuple[Window, Window, Window]]:
    """For each output pixel and filter row, the (output, input, weight) slices that miss the padding."""
    height, width = x.shape[1:3]
    for row, column, tap in product(range(0, height, stride), range(0, width, stride), range(3)):
        if 0 <= row + tap - 1 < height:
            left, right = max(column - 1, 0), min(column + 2, width)
            yield (
                (slice(None), row // stride, column // stride),
                (slice(None), row + tap - 1, slice(left, right)),
                (slice(None), tap, slice(left - column + 1, right - column + 1)),
            )


class _TinyConvolve(torch.autograd.Function):
    """On a 2x2 map, five of a filter's nine taps meet padding. These channels-last products skip them."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, stride: int) -> torch.Tensor:
        x, weight = (values.permute(0, 2, 3, 1).contiguous() for values in (x, weight))
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        shape = (len(x), len(weight), -(-x.shape[1] // stride), -(-x.shape[2] // stride))
        result = torch.empty(shape, memory_format=torch.channels_last).zero_()
        for out, source, taps in _windows(x, stride):
            result.permute(0, 2, 3, 1)[out].addmm_(x[source].flatten(1), weight[taps].flatten(1).T)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        x, weight = ctx.saved_tensors
        gradient = gradient.permute(0, 2, 3, 1).contiguous()
        x_gradient, weight_gradient = torch.zeros_like(x), torch.zeros_like(weight)
        for out, source, taps in _windows(x, ctx.stride):
            x_gradient[source].view(len(x), -1).addmm_(gradient[out], weight[taps].flatten(1))
            weight_gradient[taps].view(len(weight), -1).addmm_(gradient[out].T, x[source].flatten(1))
        return x_gradient.permute(0, 3, 1, 2), weight_gradient.permute(0, 3, 1, 2), None


class FastConv2d(nn.Conv2d):
    """A 3x3 `Conv2d` with padding 1. Its parameters, and so its checkpoints, are the usual ones."""

    fixed_weight: torch.Tensor | None = None  # transformed once, where the weight won't change

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        stride = self.stride[0]
        if max(x.shape[2:]) <= LARGEST_TINY_SIDE * stride:
            out = _TinyConvolve.apply(x, self.weight, stride)
        elif stride == 1 and x.shape[2:] == (3, 3) and self.fixed_weight is None:
            out = winograd.convolve_3x3_map(x, self.weight)
        elif stride == 1:
            transformed = winograd.transform_weight(self.weight) if self.fixed_weight is None else self.fixed_weight
            out = winograd.convolve(x, transformed)
        elif self.weight.requires_grad and all(side in STRIDED_SIDES for side in x.shape[2:]):
            out = strided.convolve(x, self.weight)
        else:
            return super().forward(x)
        return out if self.bias is None else out.add_(self.bias[:, None, None])


def _is_wide_enough(layer: nn.Conv2d) -> bool:
    is_strided = layer.stride == (2, 2) and layer.weight.requires_grad
    return min(layer.weight.shape[:2]) >= (SMALLEST_STRIDED_WIDTH if is_strided else SMALLEST_WINOGRAD_WIDTH)


def use_fast_convolutions(model: nn.Module) -> None:
    """Switch a float32 CPU model's plain 3x3 convolutions in place, on the processors where that pays."""
    for module in model.modules():
        if (
            type(module) is nn.Conv2d
            and winograd.supports(module.weight)
            and _is_wide_enough(module)
            and (module.padding, module.dilation, module.groups, module.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
            and module.stride in ((1, 1), (2, 2))
        ):
            module.__class__ = FastConv2d


class _PackedConv2d(nn.Conv2d):
    """For inference. On one thread torch gives 1x1 filters a slow kernel, and lays others out at each call."""

    packed: torch.Tensor | None = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.ndim != 4 or not x.is_contiguous(memory_format=torch.channels_last):
            return super().forward(x)
        geometry = (self.padding, self.stride, self.dilation, self.groups)
        if self.packed is None:
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *geometry, x.shape)
        return torch.ops.mkldnn._convolution_pointwise(x, self.packed, self.bias, *geometry, "none", [], None)


@cache
def _packing_works() -> bool:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        layer, x = _PackedConv2d(4, 4, 3), torch.randn(1, 4, 5, 5).contiguous(memory_format=torch.channels_last)
        return onednn.works(lambda: torch.allclose(layer(x), nn.Conv2d.forward(layer, x), atol=1e-4))


def _fold_batch_norms(network: nn.Module) -> None:
    """In timm's ResNet, convN feeds only bnN. So does the first layer of a shortcut, or of a block of ours."""
    for module in list(network.modules()):
        for conv_name, norm_name in (("conv1", "bn1"), ("conv2", "bn2"), ("conv3", "bn3"), ("0", "1")):
            conv, norm = getattr(module, conv_name, None), getattr(module, norm_name, None)
            if isinstance(conv, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())


def inference_copy(model: nn.Module, device: torch.device, *, fold: bool = True) -> nn.Module:
    """A float32 copy in evaluation mode, tuned for the device. Without `fold`, every layer keeps its own output."""
    model = copy.deepcopy(model).eval().requires_grad_(False).to(device, torch.float32)
    if fold and (type(model) is ResNet or isinstance(model, SmallNetwork)):
        _fold_batch_norms(model)
    for parameter in model.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    use_fast_convolutions(model)
    packs = device.type == "cpu" and _packing_works()
    for module in model.modules():
        if isinstance(module, FastConv2d) and module.stride == (1, 1):
            module.fixed_weight = winograd.transform_weight(module.weight)
        elif (
            packs
            and type(module) is nn.Conv2d
            and module.padding_mode == "zeros"
            and not isinstance(module.padding, str)
        ):
            module.__class__ = _PackedConv2d
    return model
