"""The generators by name. Each is imported when it is asked for, which keeps `--help` quick."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any, TypeVar

from synthgen.source import Generator, Source
from synthgen.support.errors import InputError, unknown
from synthgen.support.user_code import class_in_file, is_in_a_file

Registered = TypeVar("Registered", bound=type[Source])

# name: (class, summary)
GENERATORS: dict[str, tuple[str | type[Source], str]] = {
    "fractals": ("synthgen.generators.fractals.generator:Fractals", "FractalDB's grey fractals, with classes."),
    "stylegan": ("synthgen.generators.stylegan.generator:StyleGAN", "Samples of an untrained or trained StyleGAN2."),
    "dead-leaves": ("synthgen.generators.dead_leaves:DeadLeaves", "Opaque shapes that cover one another."),
    "spectrum": ("synthgen.generators.spectrum:Spectrum", "Noise with a power-law spectrum and a few colours."),
    "atoms": ("synthgen.generators.atoms:Atoms", "Visual atoms: nested wavy lines, with classes."),
    "coloured-fractals": (
        "synthgen.generators.fractals.coloured:ColouredFractals",
        "Coloured fractals on a cloudy background.",
    ),
    "programs": ("synthgen.generators.programs.generator:Programs", "Our own random per-pixel programs."),
    "mix": ("synthgen.generators.mix:Mix", "Unions, blends and layers of generators, from a recipe."),
    "best": ("synthgen.generators.mix:Best", "The mixture that transfers best."),
    "silhouettes": ("synthgen.stimuli.silhouettes.generator:Silhouettes", "Our procedural cue-conflict stimuli."),
    "navon": ("synthgen.stimuli.navon:Navon", "Large letters made of small letters."),
    "corrupt": ("synthgen.stimuli.corruptions:Corruptions", "Labelled images under ImageNet-C's 19 corruptions."),
    "import": ("synthgen.importing.importer:ImageImport", "Import an image folder, zip or tar archive."),
}


def register(generator: Registered) -> Registered:
    """A decorator that lets this process's recipes and study manifests name a user's own generator."""
    if isinstance(GENERATORS.get(generator.name, (None,))[0], str):
        raise InputError(f"{generator.name!r} is a built-in generator: choose another name")
    GENERATORS[generator.name] = (generator, (generator.__doc__ or "").partition("\n")[0])
    return generator


def generator_class(name: str) -> type[Source]:
    """By its name in the registry, or as FILE.py:Class."""
    if is_in_a_file(name):
        own = class_in_file(name)
        if not issubclass(own, Source) or inspect.isabstract(own) or not hasattr(own, "name"):
            raise InputError(f"{name} is not a generator: subclass synthgen.Generator, with a `name` and `render`")
        return own
    if not isinstance(name, str) or name not in GENERATORS:
        raise unknown("generator", name, GENERATORS)
    found = GENERATORS[name][0]
    return pkgutil.resolve_name(found) if isinstance(found, str) else found


def source_from(table: Mapping[str, Any]) -> Source:
    """From a table that has a `generator` and its options."""
    options = dict(table)
    if "generator" not in options:
        raise InputError("the key 'generator' is missing")
    return generator_class(options.pop("generator")).from_dict(options)


def preset(name: str) -> Generator:
    """A generator of synthetic images at its defaults. `stylegan-oriented` picks a prior."""
    prior = name.removeprefix("stylegan-")
    if prior == name and not issubclass(generator_class(name), Generator):
        raise InputError(f"{name} does not make any number of synthetic images: choose another generator")
    generator = source_from({"generator": name} if prior == name else {"generator": "stylegan", "prior": prior})
    assert isinstance(generator, Generator)
    return generator
