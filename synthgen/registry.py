"""The generators by name. Each is imported when it is asked for, which keeps `--help` quick."""

import pkgutil

from synthgen.errors import unknown
from synthgen.generator import Source

# name: (class, summary)
GENERATORS = {
    "fractals": ("synthgen.fractals.generator:Fractals", "FractalDB's grey fractals, with classes."),
    "stylegan": ("synthgen.stylegan.generator:StyleGAN", "Samples of an untrained or trained StyleGAN2."),
    "import": ("synthgen.sources.importer:ImageImport", "Import an image folder, zip or tar archive."),
}


def generator_class(name: str) -> type[Source]:
    if name not in GENERATORS:
        raise unknown("generator", name, GENERATORS)
    return pkgutil.resolve_name(GENERATORS[name][0])
