"""The small networks that timm lacks. They have the parts of timm's interface that we use."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from synthgen.support.errors import InputError


def _block(layer: nn.Module, norm: nn.Module, *more: nn.Module) -> nn.Sequential:
    return nn.Sequential(layer, norm, nn.ReLU(inplace=True), *more)


class SmallNetwork(nn.Module, ABC):
    """Each of its `blocks` begins with a layer and the BatchNorm of that layer's output."""

    pretrained_cfg: ClassVar[dict[str, Any]] = {"classifier": "classifier"}

    def __init__(self, blocks: list[nn.Sequential], num_features: int, num_classes: int) -> None:
        super().__init__()
        self.blocks, self.num_features, self.num_classes = nn.Sequential(*blocks), num_features, num_classes
        self.classifier = nn.Linear(num_features, num_classes) if num_classes else nn.Identity()

    def get_classifier(self) -> nn.Module:
        return self.classifier

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return features if pre_logits else self.classifier(features)

    @abstractmethod
    def forward_features(self, images: Tensor) -> Tensor: ...

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


def _mean(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).mean((1, 2))  # its gradient is then channels-last too


class ConvNet(SmallNetwork):
    """Its embedding is the mean of the last map."""

    LAYERS = ((32, 4, 2), (64, 3, 2), (128, 3, 2), (256, 3, 1))  # the width, the filter's side and the stride

    def __init__(self, size: int, num_classes: int = 0) -> None:
        blocks, inputs = [], 3
        for width, side, stride in self.LAYERS:
            blocks.append(_block(nn.Conv2d(inputs, width, side, stride, padding=1, bias=False), nn.BatchNorm2d(width)))
            inputs = width
        super().__init__(blocks, inputs, num_classes)

    def forward_features(self, images: Tensor) -> Tensor:
        return _mean(self.blocks(images))


class TwoMapConvNet(ConvNet):
    """The network of the `quick` recipe. It trains as `ConvNet` does, but its embedding has the map before too."""

    def forward_features(self, images: Tensor) -> Tensor:
        *first_blocks, last_block = self.blocks
        maps = images
        for block in first_blocks:
            maps = block(maps)
        return torch.cat([_mean(maps), _mean(last_block(maps))], 1)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return features if pre_logits else self.classifier(features[:, -self.num_features :])

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(super().forward_features(images))  # training has no use for the other mean


class AlexNet(SmallNetwork):
    """The small AlexNet of Baradad et al. 2021, up to the layer that they probe. Its later layers are a projector."""

    WIDTHS, POOLED, FEATURES, DEVIATION = (96, 192, 384, 384, 192), (0, 1, 4), 4096, 0.02
    SMALLEST_SIZE, LARGEST_SIZE = 15, 256

    def __init__(self, size: int, num_classes: int = 0) -> None:
        if not self.SMALLEST_SIZE <= size <= self.LARGEST_SIZE:
            raise InputError(f"alexnet takes {self.SMALLEST_SIZE} to {self.LARGEST_SIZE} px, not {size}: change --size")
        blocks, inputs = [], 3
        for place, width in enumerate(self.WIDTHS):
            blocks.append(_block(nn.Conv2d(inputs, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)))
            inputs = width
            if place in self.POOLED:
                blocks[-1].append(nn.MaxPool2d(3, stride=2))
                size = (size - 1) // 2
        blocks[-1].append(nn.Flatten())
        blocks.append(_block(nn.Linear(inputs * size**2, self.FEATURES, bias=False), nn.BatchNorm1d(self.FEATURES)))
        super().__init__(blocks, self.FEATURES, num_classes)
        self.redraw(self)

    def redraw(self, module: nn.Module) -> None:
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.normal_(layer.weight, std=self.DEVIATION)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward_features(self, images: Tensor) -> Tensor:
        return self.blocks(images)


NETWORKS: dict[str, type[ConvNet | AlexNet]] = {
    "convnet": ConvNet,
    "convnet-two-maps": TwoMapConvNet,
    "alexnet": AlexNet,
}
