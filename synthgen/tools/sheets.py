"""Contact sheets."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from synthgen.importing.resolve import whole_dataset
from synthgen.shards.reader import UNLABELLED, Dataset, is_dataset
from synthgen.support.errors import InputError
from synthgen.support.files import PathLike, whole_file
from synthgen.support.outputs import write_output
from synthgen.support.pixels import as_rgb
from synthgen.support.text import printable

MAX_SHEET_PIXELS = 2**26
GAP, LABEL_WIDTH, LABEL_HEIGHT = 2, 60, 13


def _strip(label: str, width: int) -> np.ndarray:
    strip = Image.new("RGB", (width, LABEL_HEIGHT), "white")
    ImageDraw.Draw(strip).text((1, 0), " ".join(printable(label).split()), "black")
    return np.asarray(strip)


def contact_sheet(images: np.ndarray, columns: int | None = None, labels: Sequence[str] = ()) -> Image.Image:
    """Tile (N, H, W, C) uint8 images on white, each above its label."""
    if labels:
        zoom = -(-LABEL_WIDTH // images.shape[2])
        images = images.repeat(zoom, 1).repeat(zoom, 2)
        images = np.concatenate([as_rgb(images), [_strip(label, images.shape[2]) for label in labels]], 1)
    count, height, width, _ = images.shape
    columns = min(count, columns or math.ceil(math.sqrt(1.5 * count)))
    rows = -(-count // columns)
    sheet = np.full((rows * (height + GAP) + GAP, columns * (width + GAP) + GAP, 3), 255, np.uint8)
    for index, image in enumerate(images):
        top, left = GAP + index // columns * (height + GAP), GAP + index % columns * (width + GAP)
        sheet[top : top + height, left : left + width] = image
    return Image.fromarray(sheet)


def _sampled_rows(dataset: Dataset, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(len(dataset), min(count, len(dataset)), replace=False))


def sample(dataset: Dataset, count: int) -> np.ndarray:
    """A fixed random choice of images, in the dataset's order."""
    return dataset.images(_sampled_rows(dataset, count))


def sample_sheet(dataset: Dataset, count: int, columns: int | None = None) -> Image.Image:
    """With each image's class, where the dataset has classes."""
    rows = _sampled_rows(dataset, count)
    labels = [] if dataset.labels is None else dataset.labels[rows]
    names = ["" if label == UNLABELLED else dataset.classes[label] for label in labels]
    return contact_sheet(dataset.images(rows), columns, names)


def save_image(image: Image.Image, path: PathLike) -> Path:
    image_format = Image.registered_extensions().get(Path(path).suffix.lower())
    if image_format not in Image.SAVE:
        raise InputError(f"{Path(path).name} must end in an image's ending, such as .png")
    with whole_file(path) as draft:
        image.save(draft, image_format)
    return Path(path)


def preview(folder: PathLike, out: PathLike | None = None, count: int = 96) -> Path:
    """Draw a contact sheet of a dataset, by default to `preview.png` in its folder, or for other images in this one."""
    dataset = whole_dataset(folder)
    side = dataset.layout.size if dataset.labels is None else max(dataset.layout.size, LABEL_WIDTH)
    most = max(96, MAX_SHEET_PIXELS // side**2)
    if not 1 <= count <= most:
        raise InputError(f"count must be from 1 to {most} at this image size, not {count}")
    default = Path(folder if is_dataset(folder) else "", "preview.png")
    job = ["preview", str(Path(folder).resolve()), count]
    return write_output(out, default, job, partial(save_image, sample_sheet(dataset, count)))
