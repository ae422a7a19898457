"""StyleGAN2's synthesis network (Karras et al. 2020), for inference.

Styles scale the activations, not the weights, so that a whole batch shares one convolution.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import torch
import torch.nn.functional as F

from synthgen.kernels import upsampling, winograd

Weights = Mapping[str, torch.Tensor]  # named as in stylegan2-ada: "b8.conv0.affine.weight"
SMALLEST_WINOGRAD_SIDE, SMALLEST_UPSAMPLED_SIDE = 16, 64  # of the output; on smaller maps torch is as fast


def _blur_filter(channels: int, like: torch.Tensor) -> torch.Tensor:
    taps = torch.tensor([1.0, 3.0, 3.0, 1.0]) / 4
    return torch.outer(taps, taps).repeat(channels, 1, 1, 1).to(like)


class _StyledLayer:
    def __init__(self, weights: Weights, name: str, device: torch.device) -> None:
        self.weight = weights[f"{name}.weight"].to(device)
        self.bias = weights[f"{name}.bias"].to(device)[:, None, None]
        self.affine = weights[f"{name}.affine.weight"].to(device)
        self.affine_bias = weights[f"{name}.affine.bias"].to(device)

    def styles(self, w: torch.Tensor) -> torch.Tensor:
        return torch.addmm(self.affine_bias, w, self.affine.T, alpha=w.shape[1] ** -0.5)


class _Convolution(_StyledLayer):
    def __init__(self, weights: Weights, name: str, side: int, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(weights, name, device)
        self.squares = self.weight.square().sum((2, 3)).T
        offset = self.bias
        if f"{name}.noise_const" in weights:
            offset = offset + (weights[f"{name}.noise_const"] * weights[f"{name}.noise_strength"]).to(device)
        # The activation is positively homogeneous, so its gain of sqrt(2) can come before it.
        self.offset = (offset[None] * math.sqrt(2)).to(dtype, memory_format=torch.channels_last)
        self.upsamples = name.endswith("conv0")
        if self.upsamples:
            self.weight = self.weight.transpose(0, 1)
        self.weight = self.weight.to(dtype).contiguous(memory_format=torch.channels_last)
        self.blur = _blur_filter(len(self.bias), self.weight)
        smallest = SMALLEST_UPSAMPLED_SIDE if self.upsamples else SMALLEST_WINOGRAD_SIDE
        self.convolve: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
        if winograd.supports(self.weight) and side >= smallest:
            method = upsampling if self.upsamples else winograd
            self.weight, self.convolve = method.transform_weight(self.weight), method.convolve
        else:
            self.convolve = partial(F.conv_transpose2d, stride=2) if self.upsamples else partial(F.conv2d, padding=1)

    def __call__(self, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        styles = self.styles(w)
        gains = (styles.square() @ self.squares + 1e-8).rsqrt() * math.sqrt(2)
        x = self.convolve(x * styles.to(x.dtype)[:, :, None, None], self.weight)
        if self.upsamples:
            x = F.conv2d(x, self.blur, padding=1, groups=len(self.blur))
        return torch.addcmul(self.offset, x, gains.to(x.dtype)[:, :, None, None], out=x)


class _ToRGB(_StyledLayer):
    def __call__(self, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        count, channels, side, _ = x.shape
        mixing = (self.weight.flatten(1).T * self.styles(w)[:, :, None] * channels**-0.5).to(x.dtype)
        rgb = x.permute(0, 2, 3, 1).flatten(1, 2) @ mixing
        return rgb.float().transpose(1, 2).reshape(count, -1, side, side) + self.bias


class Synthesis:
    """Maps (N, layers + 1, w_dim) latents to (N, C, R, R) float32 outputs. Sizes are read from the weights."""

    def __init__(
        self,
        weights: Weights,
        device: torch.device,
        dtype: torch.dtype,
        *,
        slope: float = 0,
        clamp: float | None = None,
    ) -> None:
        self.slope, self.clamp = slope, clamp
        self.constant = weights["b4.const"][None].to(device, dtype, memory_format=torch.channels_last)
        self.blocks: list[tuple[list[_Convolution], _ToRGB]] = []
        while f"b{(side := 4 << len(self.blocks))}.conv1.weight" in weights:
            names = [f"b{side}.conv{index}" for index in range(side == 4, 2)]
            convolutions = [_Convolution(weights, name, side, device, dtype) for name in names]
            self.blocks.append((convolutions, _ToRGB(weights, f"b{side}.torgb", device)))
        self.resolution = side // 2
        self.latent_count = 2 * len(self.blocks)
        self.blur = _blur_filter(len(self.blocks[0][1].bias), self.blocks[0][1].bias)

    def _clamped(self, x: torch.Tensor) -> torch.Tensor:
        return x if self.clamp is None else x.clamp_(-self.clamp, self.clamp)

    @torch.no_grad()
    def __call__(self, latents: torch.Tensor) -> torch.Tensor:
        x, image, layer = self.constant, None, 0
        for convolutions, to_rgb in self.blocks:
            for convolution in convolutions:
                x = self._clamped(F.leaky_relu_(convolution(x, latents[:, layer]), self.slope))
                layer += 1
            rgb = self._clamped(to_rgb(x, latents[:, layer]))
            if image is not None:
                rgb += F.conv_transpose2d(image, self.blur, stride=2, padding=1, groups=len(self.blur))
            image = rgb
        assert image is not None
        return image
