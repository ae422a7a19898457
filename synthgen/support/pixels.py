"""Resize images. Every path from a file to a network goes through `resized`."""

import numpy as np
from PIL import Image


def resized(image: Image.Image, size: int, *, crop: bool = False) -> np.ndarray:
    """(size, size, C) uint8, antialiased. With `crop`, the central square; without, the whole image."""
    if image.size != (size, size):
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        box = (left, top, left + side, top + side) if crop else None
        image = image.resize((size, size), Image.Resampling.BILINEAR, box)
    return np.asarray(image).reshape(size, size, -1)


def resize_batch(images: np.ndarray, size: int) -> np.ndarray:
    """Resize (N, H, W, C) uint8 images whole."""
    if images.shape[1:3] == (size, size):
        return images
    planes = images[..., 0] if images.shape[3] == 1 else images
    return np.stack([resized(Image.fromarray(image), size) for image in planes])


def area_reduced(canvas: np.ndarray | Image.Image, size: int) -> np.ndarray:
    """A generator's (H, W) or (H, W, 3) uint8 canvas as (size, size, C), by area averaging."""
    image = Image.fromarray(canvas) if isinstance(canvas, np.ndarray) else canvas
    factor, remainder = divmod(image.width, size)
    image = image.resize((size, size), Image.Resampling.BOX) if remainder else image.reduce(factor)
    return np.asarray(image).reshape(size, size, -1)


def as_rgb(images: np.ndarray) -> np.ndarray:
    return images if images.shape[-1] == 3 else images.repeat(3, -1)


def as_picture(image: np.ndarray) -> Image.Image:
    """(H, W, C) uint8 as an RGB image of Pillow's."""
    return Image.fromarray(as_rgb(image))
