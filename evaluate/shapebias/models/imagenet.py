"""The names of ImageNet's 1,000 classes."""

from collections.abc import Sequence
from functools import cache

from timm.data import ImageNetInfo

SHARE_SPELT_ALIKE = 0.9


@cache
def wordnet_ids() -> list[str]:
    return ImageNetInfo().label_names()


def imagenet_indices(classes: Sequence[str]) -> list[int] | None:
    """Each class's place among the 1,000, where all are named by their WordNet ids."""
    place = {wnid: index for index, wnid in enumerate(wordnet_ids())}
    return [place[name] for name in classes] if classes and place.keys() >= set(classes) else None


def indices_of_descriptions(classes: Sequence[str]) -> list[int] | None:
    """For all 1,000 in their usual order, as in `tench, Tinca tinca`. Copies of that list differ in a few names."""
    usual = ImageNetInfo().label_descriptions()
    if len(classes) != len(usual):
        return None
    alike = sum(
        ours.split(",")[0].lower() == theirs.split(",")[0].lower() for ours, theirs in zip(usual, classes, strict=True)
    )
    return list(range(len(usual))) if alike >= SHARE_SPELT_ALIKE * len(usual) else None
