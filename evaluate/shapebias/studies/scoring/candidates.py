"""What may be scored, each as a dataset of a study's manifest."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shapebias.studies.scoring.copies import stored_copy
from shapebias.studies.study import Table
from synthgen.generators.stylegan.priors import PRIORS
from synthgen.importing.catalogue import catalogue
from synthgen.registry import GENERATORS, generator_class, register, source_from
from synthgen.shards.reader import Dataset, open_dataset
from synthgen.source import Generator, Source
from synthgen.support.errors import InputError, unknown
from synthgen.support.files import PathLike, packaged

Scorable = PathLike | Dataset | Source
SPELLING = re.compile(r"(?P<generator>.+\.py:\w+|[^:]+)(:(?P<options>.+))?", re.DOTALL)
TRUTHS = {"true": True, "false": False}


class Candidate(NamedTuple):
    name: str  # as the user gave it
    table: Table


def _named_generators() -> dict[str, Table]:
    recipes = {path.stem: {"generator": "mix", "recipe": path.stem} for path in packaged("recipes").glob("*.toml")}
    priors = {
        name: {"generator": "stylegan", "prior": prior} for prior in PRIORS for name in (prior, f"stylegan-{prior}")
    }
    return recipes | priors | {name: {"generator": name} for name in GENERATORS}


def _options(text: str, generator: type[Source]) -> Table:
    """`key=value,key=value`, with each value of its option's type."""
    types = {declared.name: declared.type for declared in generator.declarations()}
    options: dict[str, Any] = {}
    for pair in text.split(","):
        key, equals, value = pair.strip().partition("=")
        if not equals:
            raise InputError(f"{pair!r} is not KEY=VALUE, as in dead-leaves:leaves=squares")
        key = key.replace("-", "_")
        options[key], kind = value, types.get(key, str)
        with suppress(KeyError, ValueError):  # the generator then names the fault
            options[key] = TRUTHS[value.lower()] if kind is bool else kind(value)
    return options


def _table_of_text(text: str) -> Table:
    if Path(text).is_file() and text.endswith(".toml"):
        return {"generator": "mix", "recipe": text}
    if Path(text).is_file() and text.endswith(".py"):
        raise InputError(f"name the generator's class too, as in {text}:MyGenerator")
    if text and (Path(text).exists() or text in catalogue()):
        return {"source": text}
    spelt, known = SPELLING.fullmatch(text), _named_generators()
    name = spelt["generator"] if spelt else text
    if name not in known and ".py:" not in name:
        if Path(text).name != text or Path(text).suffix:
            raise InputError(f"{text} does not exist")
        raise InputError(f"{text} is not a file or folder, and is an {unknown('name', name, [*known, *catalogue()])}")
    table = known.get(name, {"generator": name})
    if spelt and spelt["options"]:
        table = table | _options(spelt["options"], generator_class(table["generator"]))
    return table


def _of_generator(generator: Source) -> Candidate:
    if generator.name not in GENERATORS or generator_class(generator.name) is not type(generator):
        register(type(generator))
    options = generator.changed()
    spelt = ",".join(f"{key}={value}" for key, value in options.items())
    return Candidate(f"{generator.name}:{spelt}" if spelt else generator.name, {"generator": generator.name, **options})


def _of_dataset(dataset: Dataset) -> Candidate:
    if np.array_equal(dataset.rows, open_dataset(dataset.folder).rows):
        return Candidate(str(dataset.folder), {"source": str(dataset.folder)})
    name = f"{dataset.folder} ({len(dataset):,} images, {dataset.checksum[:6]})"
    return Candidate(name, {"source": str(stored_copy(dataset).folder)})


def _as_given(given: Scorable) -> Candidate:
    """A path comes before a name that is spelt like it."""
    if isinstance(given, Source):
        return _of_generator(given)
    if isinstance(given, Dataset):
        return _of_dataset(given)
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"a dataset to score is a path, a name, a Dataset or a generator, not {given!r}")
    return Candidate(os.fspath(given), _table_of_text(os.fspath(given)))


def candidate_of(given: Scorable, generated: Table) -> Candidate:
    """`generated` has the count and the size for a generator that wasn't given its own."""
    name, table = _as_given(given)
    if "generator" in table:
        if issubclass(generator_class(table["generator"]), Generator):
            table = generated | table
        source_from(table)
    return Candidate(name, table)
