"""Work out the classes and splits of a tree of images from its folder names."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass

from synthgen.errors import InputError
from synthgen.shards.reader import UNLABELLED
from synthgen.sources.tree import FileTree

IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif")
SPLIT_FOLDERS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}
SPLIT_ORDER = ("train", "val", "test")
ANNOTATIONS = "val_annotations.txt"


@dataclass(frozen=True)
class Listing:
    root: str  # the folders that hold every image
    names: list[str]  # below the root, ordered by split, class and name
    labels: list[int]
    classes: list[str]
    splits: dict[str, list[int]]


def _annotated_classes(tree: FileTree, path: str, names: list[str]) -> list[str | None]:
    """Tiny ImageNet's flat validation folder: lines of a file name, its class, and a box."""
    class_of: dict[str, str] = {}
    for number, line in enumerate(tree.read_text(path).splitlines(), 1):
        cells = [cell.strip("\"'") for cell in line.replace(",", " ").replace(";", " ").split()]
        if not cells or not cells[0].lower().endswith(IMAGE_ENDINGS):
            continue  # a blank line or a header; an image whose line is lost is named below
        if len(cells) < 2 or class_of.setdefault(cells[0], cells[1]) != cells[1]:
            raise InputError(f"{path}, line {number}: {cells[0]} must have exactly one class")
    for name in names:
        if posixpath.basename(name) not in class_of:
            raise InputError(f"{path} has no line for {name}: add one, or remove the image")
    return [class_of[posixpath.basename(name)] for name in names]


def _classes_within(tree: FileTree, folder: str, names: list[str]) -> list[str | None]:
    """The class of each image below one split's folder, or None for all where it has no classes."""
    subfolders = [name.partition("/")[0] if "/" in name else None for name in names]
    if set(subfolders) <= {None, "images"}:
        parent = posixpath.dirname(folder.rstrip("/"))
        places = {folder + ANNOTATIONS, posixpath.join(parent, ANNOTATIONS) if folder.endswith("images/") else ""}
        found = places.intersection(tree.names)
        return _annotated_classes(tree, min(found), names) if found else [None] * len(names)
    if None in subfolders:
        loose = folder + names[subfolders.index(None)]
        raise InputError(
            f"{loose} lies beside class folders in {tree.path}: move it into one, or import with --no-labels"
        )
    return subfolders


def list_images(tree: FileTree, *, labelled: bool = True) -> Listing:
    """Folders named train, val and test are splits. The first folder below that is the class."""
    paths = [name for name in tree.names if name.lower().endswith(IMAGE_ENDINGS)]
    if not paths:
        raise InputError(f"{tree.path} holds no images (looked for {', '.join(IMAGE_ENDINGS)})")
    root = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    root += "/" if root else ""
    names = [path.removeprefix(root) for path in paths]

    by_top: dict[str, list[str]] = defaultdict(list)
    for name in names:
        by_top[name.partition("/")[0]].append(name)
    split_of = {top: SPLIT_FOLDERS.get(top.lower()) for top in by_top}
    groups: dict[str | None, tuple[str, list[str]]] = {None: ("", names)}
    # "train" alone can be a class, of vehicles. Two split names together can't.
    if sum(split is not None for split in split_of.values()) > 1:
        groups = {}
        for top, split in split_of.items():
            if split is None or split in groups:
                raise InputError(f"{tree.path} has split folders, and {top!r} beside them: move it into a split or out")
            groups[split] = (f"{top}/", by_top[top])

    entries = []
    for split, (top, members) in groups.items():
        below = [name.removeprefix(top) for name in members]
        classes = _classes_within(tree, root + top, below) if labelled else [None] * len(members)
        entries += [(split, name_of_class, name) for name_of_class, name in zip(classes, members, strict=True)]
    return _ordered_listing(tree, root, entries)


def _ordered_listing(tree: FileTree, root: str, entries: list[tuple[str | None, str | None, str]]) -> Listing:
    trained = {name_of_class for split, name_of_class, _ in entries if split == "train"} - {None}
    if trained:
        tested = {name_of_class for split, name_of_class, _ in entries if split == "test"}
        if len(tested) == 1 and tested.isdisjoint(trained):  # as in test/unknown/
            entries = [(split, None if split == "test" else label, name) for split, label, name in entries]
        for split, name_of_class, name in entries:
            if name_of_class is not None and name_of_class not in trained:
                raise InputError(
                    f"{name} in {tree.path} has class {name_of_class!r}, which is in {split} but not train"
                )
    entries.sort(key=lambda entry: (SPLIT_ORDER.index(entry[0] or "train"), entry[1] or "", entry[2]))
    classes = sorted({name_of_class for _, name_of_class, _ in entries if name_of_class is not None})
    label_of: dict[str | None, int] = {name_of_class: label for label, name_of_class in enumerate(classes)}
    splits: dict[str, list[int]] = {}
    for index, (split, _, _) in enumerate(entries):
        if split:
            splits.setdefault(split, [index, index])[1] = index + 1
    labels = [label_of.get(name_of_class, UNLABELLED) for _, name_of_class, _ in entries]
    return Listing(root, [name for _, _, name in entries], labels, classes, splits)
