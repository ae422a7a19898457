"""What augmentation schemes do to images."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from shapebias.data.augment import Augmentation
from shapebias.data.schemes import SCHEMES, STEPS
from shapebias.data.settings import ViewSettings
from synthgen.importing.resolve import DatasetLike, as_dataset
from synthgen.support.figures import COLUMN_INCHES, canvas_at
from synthgen.support.files import PathLike
from synthgen.support.outputs import write_plot
from synthgen.support.pixels import as_rgb
from synthgen.tools.sheets import contact_sheet, sample

IMAGES, VIEWS = 3, 4


def preview_augmentation(
    data: DatasetLike, schemes: Sequence[str] = (), out: PathLike | None = None, strength: float = 0.5
) -> Path:
    """Draw a row of views for each scheme. Without schemes, every step and every named scheme gets one."""
    schemes = list(schemes) or [name for name in (*STEPS, *SCHEMES) if name != "none"]
    for scheme in schemes:
        ViewSettings(augment=scheme, strength=strength)
    images = sample(as_dataset(data), IMAGES).repeat(VIEWS, 0)
    side, rng, rows = images.shape[1], np.random.default_rng(0), [as_rgb(images)]
    for scheme in schemes:
        augmentation = Augmentation(scheme, side, side, strength)
        views = augmentation(torch.from_numpy(images), torch.from_numpy(augmentation.draw(rng, len(images))))
        rows.append((views * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).numpy())
    job = ["augment", str(getattr(data, "folder", data)), schemes, strength]
    return write_plot(out, "augment.png", job, partial(_draw, rows, schemes))


def _draw(rows: Sequence[np.ndarray], schemes: Sequence[str], path: Path) -> None:
    images = rows[0]
    in_print = 0.1 + (COLUMN_INCHES - 0.6) * len(rows) / len(images)
    with canvas_at(path, width=1.2 + 0.7 * len(images), height=0.2 + 0.7 * len(rows), print_height=in_print) as canvas:
        (axes,) = canvas.panels(subplot_kw={"frame_on": False})
        axes.imshow(contact_sheet(np.concatenate(rows), len(images)), extent=(0, len(images), len(rows) - 0.5, -0.5))
        axes.set(xticks=[], yticks=range(len(rows)), yticklabels=["original", *schemes])
