"""Write a dataset as an image folder or as WebDataset shards. PNG keeps every pixel."""

import io
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from synthgen.errors import unknown
from synthgen.files import PathLike, read_json, require_empty, require_space, sole_writer, write_json
from synthgen.parallel import available_cores, ordered_map
from synthgen.progress import log, progress_bar
from synthgen.shards.reader import UNLABELLED, Dataset
from synthgen.sources.resolve import DatasetLike, as_dataset

FORMATS = ("imagefolder", "webdataset")
RECORD_NAME = "export.json"
PIECE_BYTES = 2**26
MOST_PIECE_IMAGES = 2000
IMAGES_WORTH_PROCESSES = 6000
FILE_OVERHEAD = 4096


def class_folders(classes: list[str]) -> list[str]:
    """Safe names that sort in the order of the labels, since readers number the folders alphabetically."""
    names = [quote(name, safe=" ") for name in classes]
    if names == sorted(set(names)) and all(name[:1].isalnum() and len(name) < 200 for name in names):
        return names
    return [f"{label:0{len(str(len(names)))}d}-{name[:200]}" for label, name in enumerate(names)]


def _samples(dataset: Dataset, rows: np.ndarray, labels: np.ndarray) -> Iterator[tuple[str, bytes, int]]:
    for row, image, label in zip(rows, dataset.images(rows), labels.tolist(), strict=True):
        png = io.BytesIO()
        Image.fromarray(image.squeeze(2) if image.shape[2] == 1 else image).save(png, "PNG", compress_level=0)
        yield f"{row:09d}", png.getvalue(), label


def _write_files(dataset: Dataset, folder: Path, split: str, number: int, rows: np.ndarray, labels: np.ndarray) -> int:
    names = [*class_folders(dataset.classes), "unlabelled"]
    places = {label: folder / split / names[label] for label in set(labels.tolist())}
    for place in places.values():
        place.mkdir(parents=True, exist_ok=True)
    for key, png, label in _samples(dataset, rows, labels):
        (places[label] / f"{key}.png").write_bytes(png)
    return len(rows)


def _write_tar(dataset: Dataset, folder: Path, split: str, number: int, rows: np.ndarray, labels: np.ndarray) -> int:
    with tarfile.open(folder / f"{split or 'data'}-{number:06d}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        for key, png, label in _samples(dataset, rows, labels):
            for ending, content in [("png", png)] + [("cls", str(label).encode())] * (label != UNLABELLED):
                member = tarfile.TarInfo(f"{key}.{ending}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return len(rows)


def export(source: DatasetLike, out: PathLike, format: str = "imagefolder") -> Path:
    """Export every split. `out` appears only when it is whole, and an interrupted export goes on where it was."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    dataset, out = as_dataset(source).everything(), Path(out)
    record = {"format": format, "checksum": dataset.checksum, "classes": dataset.classes}
    if (out / RECORD_NAME).is_file() and read_json(out / RECORD_NAME) == record:
        log.info(f"{out} is already done")
        return out
    require_empty(out, "this export")

    layout = dataset.layout
    labels = dataset.column("labels") if "labels" in dataset.column_names else np.full(len(dataset), UNLABELLED)
    step = max(1, min(MOST_PIECE_IMAGES, PIECE_BYTES // layout.image_bytes))
    pieces = [
        (split, number, np.arange(first, min(first + step, stop)), labels[first : min(first + step, stop)])
        for split, (start, stop) in (layout.splits or {"": [0, len(dataset)]}).items()
        for number, first in enumerate(range(start, stop, step))
    ]
    staging = out.resolve().with_name(f".{out.resolve().name}.export")
    with sole_writer(staging):
        folder, state = staging / "files", staging / "state.json"
        stored = read_json(state) if state.exists() and folder.exists() else {}
        done = stored["pieces"] if stored.get("record") == record else 0
        if not done:
            state.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
        remaining = sum(len(piece[2]) for piece in pieces[done:])
        require_space(staging, remaining * (layout.image_bytes + FILE_OVERHEAD))
        folder.mkdir(exist_ok=True)
        write = _write_files if format == "imagefolder" else _write_tar
        written = ordered_map(
            lambda *piece: write(dataset, folder, *piece),
            pieces[done:],
            available_cores(),
            processes=remaining >= IMAGES_WORTH_PROCESSES,
        )
        with progress_bar(len(dataset), out.name, initial=len(dataset) - remaining) as bar:
            for finished, count in enumerate(written, done + 1):
                write_json(state, {"record": record, "pieces": finished})
                bar.update(count)
        write_json(staging / RECORD_NAME, record)
        (staging / RECORD_NAME).replace(folder / RECORD_NAME)
        folder.replace(out.resolve())
    shutil.rmtree(staging)
    return out
