"""What a tree of files holds: its images with their splits and classes, and what is skipped."""

import posixpath
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from synthgen.importing.cue_table import cue_tables
from synthgen.importing.labels import STYLEGAN_LABELS, TINY_IMAGENET_LABELS, folder_classes, stylegan_classes
from synthgen.importing.splits import SPLIT_WORDS, find_splits
from synthgen.importing.tree import FileTree
from synthgen.shards.reader import UNLABELLED
from synthgen.support.decoding import IMAGE_ENDINGS, is_image
from synthgen.support.errors import InputError
from synthgen.support.text import first_few

# These often come one for each image, so they are not opened to see what they are.
TEXT_ENDINGS = (".txt", ".json", ".xml", ".csv", ".md", ".yaml", ".yml", ".cls")
OUR_OWN = "our own outputs"


@dataclass(frozen=True)
class Listing:
    root: str  # the folders that hold every image
    names: list[str]  # below the root, ordered by split, class and name
    labels: list[int]
    classes: list[str]
    splits: dict[str, list[int]]
    split_folders: dict[str, str]
    class_origin: str
    skipped: dict[str, int]  # how many files there are of each ending

    def in_words(self) -> list[str]:
        splits = []
        for split, (start, stop) in self.splits.items():
            where = f" in {self.split_folders[split]}" if self.split_folders[split] else ""
            splits.append(f"{split} ({stop - start:,}{where})")
        classes = f"{len(self.classes):,}, from {self.class_origin}: {first_few(self.classes)}"
        if unlabelled := self.labels.count(UNLABELLED):
            classes += f". Images without one: {unlabelled:,}"
        return [
            f"Images: {len(self.names):,}",
            f"Splits: {', '.join(splits) or 'none'}",
            f"Classes: {classes if self.classes else 'none'}",
            f"Skipped: {_skipped_in_words(self.skipped)}",
        ]


class _Entry(NamedTuple):
    split: str | None
    class_name: str | None
    name: str


def _skipped_in_words(skipped: dict[str, int]) -> str:
    total, kinds = sum(skipped.values()), [f"{ending}: {count:,}" for ending, count in Counter(skipped).most_common()]
    return f"{total:,} {'file' if total == 1 else 'files'} ({first_few(kinds)})" if total else "none"


def _find_images(tree: FileTree) -> tuple[list[str], dict[str, int]]:
    """A file with a usual ending is an image, and is named later if it is broken. Pillow is asked about the others."""
    images, skipped = [], Counter({OUR_OWN: tree.own_count})
    for name in tree.names:
        ending = posixpath.splitext(name)[1].lower()
        if ending not in (*IMAGE_ENDINGS, *TEXT_ENDINGS):
            with tree.open(name) as file:
                found = is_image(file)
        else:
            found = ending in IMAGE_ENDINGS
        if found:
            images.append(name)
        else:
            skipped[ending or "no ending"] += 1
    return images, dict(+skipped)


def checksum_of_data(tree: FileTree) -> str:
    """Of the files that an import reads, so that a log which grows beside them changes nothing."""
    if not tree.path.is_dir():
        return tree.checksum
    labels = [name for name in tree.names if name.endswith((STYLEGAN_LABELS, TINY_IMAGENET_LABELS))]
    return tree.checksum_of(_find_images(tree)[0] + labels + cue_tables(tree))


def _checked_against_train(entries: list[_Entry]) -> list[_Entry]:
    trained = {entry.class_name for entry in entries if entry.split == "train"} - {None}
    if not trained:
        return entries
    tested = {entry.class_name for entry in entries if entry.split == "test"}
    if len(tested) == 1 and tested.isdisjoint(trained):  # as in test/unknown/
        entries = [entry._replace(class_name=None) if entry.split == "test" else entry for entry in entries]
    for split, class_name, name in entries:
        if class_name is not None and class_name not in trained:
            raise InputError(f"{name} has class {class_name!r}, which is in {split} but not train")
    return entries


def _spans(entries: list[_Entry]) -> dict[str, list[int]]:
    spans: dict[str, list[int]] = {}
    for index, entry in enumerate(entries):
        if entry.split:
            spans.setdefault(entry.split, [index, index])[1] = index + 1
    return spans


def _listing(tree: FileTree, labelled: bool, class_level: int | None) -> Listing:
    paths, skipped = _find_images(tree)
    if not paths:
        raise InputError(f"it holds no images that Pillow can open (skipped: {_skipped_in_words(skipped)})")
    root = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    root += "/" if root else ""
    names = [path.removeprefix(root) for path in paths]

    guesses = labelled and class_level is None
    listed = stylegan_classes(tree, root, names) if guesses else None
    class_of, classes = listed or ({}, [])
    parts = find_splits(names, guess_classes=guesses and not listed)
    for part in parts if labelled and not listed else ():
        class_of |= folder_classes(tree, root, part, class_level or 1)
    entries = [_Entry(part.split, class_of.get(name), name) for part in parts for name in part.names]
    entries = _checked_against_train(entries)
    order = list(SPLIT_WORDS)
    entries.sort(key=lambda entry: (order.index(entry.split or "train"), entry.class_name or "", entry.name))
    classes = classes or sorted({entry.class_name for entry in entries if entry.class_name is not None})
    label_of: dict[str | None, int] = {class_name: label for label, class_name in enumerate(classes)}
    return Listing(
        root=root,
        names=[entry.name for entry in entries],
        labels=[label_of.get(entry.class_name, UNLABELLED) for entry in entries],
        classes=classes,
        splits=_spans(entries),
        split_folders={part.split: part.folder for part in parts if part.split},
        class_origin=STYLEGAN_LABELS if listed else "folders",
        skipped=skipped,
    )


def list_images(tree: FileTree, *, labelled: bool = True, class_level: int | None = None) -> Listing:
    """`class_level` says which folder below the split is the class, where the layout alone would be ambiguous."""
    tree.names  # noqa: B018 - its errors name the tree already
    try:
        return _listing(tree, labelled, class_level)
    except InputError as error:
        raise InputError(f"{tree.path}: {error}") from None
