"""The images that shape bias is measured on, and what a result must say about them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

from shapebias.data.images import SizedImages, is_enlarged, open_sized
from shapebias.data.labelling import images_beside, labelled
from shapebias.data.settings import CUE_CONFLICT, PROCEDURAL
from shapebias.data.trials import people_of
from shapebias.measures.decision import categories
from shapebias.measures.people import People
from synthgen.importing.resolve import DatasetLike, generate_to_cache
from synthgen.shards.reader import Dataset
from synthgen.stimuli.cues import Cues
from synthgen.support.errors import InputError
from synthgen.support.files import digest_of

STANDARD_COUNT = 1200
STANDARD_NAMES = "f7cb2a5b292ce079"  # `names_checksum` of the set of Geirhos et al. 2019
# The two sets of outlines have the same names, so their pixels tell them apart.
OUTLINE_SIZE, OUTLINE_NAMES = 224, "8f043867ae8de755"
OUTLINES = {"2a136fbdbf062d46": "edges", "a04c367cb638978b": "filled-silhouettes"}
SHOWN_COUNT = 1280  # of cue conflict, with the images whose two categories agree
MAX_STIMULI = 5000  # of a larger set, a fixed random sample is used


@dataclass(frozen=True, kw_only=True)
class StimuliFacts:
    """Of a user's own embeddings, only what their names say is known."""

    stimuli: str
    standard: bool
    expected: int
    found: int
    names_checksum: str
    sampled_from: int | None = None
    size: int | None = None
    enlarged: bool | None = None
    pixels_checksum: str | None = None
    sources_known: bool = True


@dataclass(frozen=True)
class Stimuli:
    images: SizedImages
    cues: Cues
    facts: StimuliFacts
    shown: tuple[SizedImages, Cues] | None = None  # all that people saw of a standard set, beginning with `images`

    @cached_property
    def people(self) -> People | None:
        return people_of(self.facts.stimuli, self.shown[1]) if self.shown else None


def describe_cues(cues: Cues, name: str, listed: list | None = None) -> StimuliFacts:
    """`listed` has the labels that a table gave."""
    names_checksum = digest_of(cues.names.tolist() + (listed or []))[:16]
    standard = names_checksum == STANDARD_NAMES
    looks_standard = cues.conflict and not listed and set(cues.labels) <= categories().keys()
    return StimuliFacts(
        stimuli=CUE_CONFLICT if standard else name,
        standard=standard,
        expected=STANDARD_COUNT if looks_standard else len(cues),
        found=len(cues),
        names_checksum=names_checksum,
    )


def _checksum(pixels: np.ndarray) -> str:
    return xxh3_64_hexdigest(np.ascontiguousarray(pixels).data)


def _opened(source: DatasetLike, own_size: int, asked_size: int | None = None, step: int = 1) -> tuple[Dataset, int]:
    dataset, size = open_sized(images_beside(source), own_size, asked_size, step=step, fit="whole", labels=False)
    return dataset.everything(), size


def _recognised(stimuli: Stimuli, source: DatasetLike, whole: Dataset) -> Stimuli:
    """With what people saw, if it is one of the three standard sets."""
    facts = stimuli.facts
    if facts.standard and len(whole) == SHOWN_COUNT:
        cues, places = Cues.from_names(whole.column("names"), with_agreeing=True)
        return replace(stimuli, shown=(SizedImages(whole.select(places), stimuli.images.size), cues))
    if facts.names_checksum == OUTLINE_NAMES and (
        name := OUTLINES.get(_checksum(_opened(source, OUTLINE_SIZE)[0].images()))
    ):
        return replace(stimuli, facts=replace(facts, stimuli=name, standard=True), shown=(stimuli.images, stimuli.cues))
    return stimuli


def load_stimuli(source: DatasetLike, own_size: int, asked_size: int | None = None, step: int = 1) -> Stimuli:
    """A name, `procedural`, a folder or archive of stimuli, a table of their labels, or a dataset."""
    if str(source) == PROCEDURAL and not Path(PROCEDURAL).exists():
        from synthgen.stimuli.silhouettes.generator import Silhouettes

        source = generate_to_cache(Silhouettes(size=asked_size or own_size))
    whole, size = _opened(source, own_size, asked_size, step)
    dataset, cues, listed, sources_known = labelled(source, whole)
    if not len(cues):
        raise InputError(f"{source} holds no stimuli whose shape and texture differ")
    if "cropped" in dataset.column_names and dataset.column("cropped").any():
        raise InputError(f"{dataset.folder} was cropped on import: give the originals, or import them with --fit whole")
    available = len(cues)
    if available > MAX_STIMULI:
        chosen = np.sort(np.random.default_rng(0).choice(available, MAX_STIMULI, replace=False))
        dataset, cues = dataset.select(chosen), cues.select(chosen)
    pixels = SizedImages(dataset, size).read(slice(None))
    generator = dataset.manifest.config["generator"]
    names = {"import": Path(str(getattr(source, "folder", source))).name, "silhouettes": "procedural (ours)"}
    facts = replace(
        describe_cues(cues, names.get(generator, generator), listed),
        sampled_from=available,
        size=size,
        enlarged=is_enlarged(dataset, size),
        pixels_checksum=_checksum(pixels),
        sources_known=sources_known,
    )
    return _recognised(Stimuli(SizedImages(pixels, size), cues, facts), source, whole)
