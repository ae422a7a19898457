"""What every generator is: a frozen config that renders a range of indices."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

import numpy as np

from synthgen.support.errors import InputError, unknown
from synthgen.support.fingerprint import code_checksum
from synthgen.support.settings import MAX_SEED, Settings, option

Columns = dict[str, np.ndarray]  # "images" (N, H, W, C) uint8, and any further arrays of N values
MAX_IMAGES = 100_000_000
MIN_SIZE, MAX_SIZE = 8, 1024
DEVICES = ("auto", "cpu", "cuda", "mps")
PRECISIONS = ("auto", "float32", "bfloat16")


def check_device_names(names: str) -> None:
    """Their spelling, which needs no torch. Several have commas between."""
    for name in map(str.strip, names.split(",")):
        if name.partition(":")[0] not in DEVICES:
            raise unknown("device", name, DEVICES)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What a generator makes, known before anything is rendered."""

    count: int
    size: int
    channels: int = 3
    kind: Literal["fractal", "generated", "photo", "letters"] = "generated"  # picks the default augmentation
    classes: Sequence[str] = ()  # names of the values of the `labels` column
    texture_classes: Sequence[str] = ()  # names of the values of the `texture_labels` column
    splits: dict[str, list[int]] = field(default_factory=dict)  # name -> [start, stop]
    group_column: str | None = None  # images with equal values here are near-copies, and are never split apart

    @property
    def image_bytes(self) -> int:
        return self.size * self.size * self.channels


@dataclass(frozen=True, kw_only=True)
class Source(Settings, ABC):
    """Anything that `generate` can write to shards. Image i depends on the config and on i alone."""

    name: ClassVar[str]
    revision: ClassVar[int] = 1  # raise it when the pixels change, so that no dataset mixes two revisions

    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def render(self, start: int, stop: int) -> Columns:
        """Render one block, given by two neighbouring `block_edges`. Several threads call this at once."""

    def block_edges(self) -> Sequence[int]:
        """Where blocks begin, and the count. They never depend on workers or shards, so neither does rounding."""
        return self.even_blocks(max(1, min(100, 2**23 // self.layout().image_bytes)))

    def even_blocks(self, block_size: int) -> list[int]:
        count = self.layout().count
        return [*range(0, count, block_size), count]

    def concurrency(self) -> Literal["threads", "processes"]:
        """Threads suit code that releases the GIL, and processes suit plain Python."""
        return "threads"

    def rendering(self) -> AbstractContextManager[Any]:
        """Entered once around all calls of `render`, in the calling thread."""
        return nullcontext()

    def folder_name(self) -> str:
        """The default output is `data/<folder name>`."""
        return self.name

    def variant_name(self) -> str | None:
        """A name of its own, for a variant that users keep beside the usual dataset."""
        return None

    def identity(self) -> dict[str, Any]:
        return {"generator": self.name, "revision": self.revision, **super().identity()}

    def code(self) -> str | None:
        """Changes whenever the pixels may have. `generate` then compares a stored dataset with what is rendered now."""
        return code_checksum(type(self))

    def on(self, device: str = "auto", precision: str = "auto") -> Self:
        """With these in the place of its own `auto`, if it can run a network."""
        return self

    def notes(self) -> list[str]:
        """What the user should know before anything is rendered."""
        return []

    def random_stream(self, *key: int) -> "np.random.Generator":
        """An independent stream for this generator, its seed, and a key such as the image's index."""
        entropy = np.random.SeedSequence(getattr(self, "seed", 0), spawn_key=(zlib.crc32(self.name.encode()), *key))
        return np.random.Generator(np.random.SFC64(entropy))


@dataclass(frozen=True, kw_only=True)
class Generator(Source):
    """A source of any number of synthetic images. Subclasses give `name` and `render`."""

    n: int = option(95_000, "Number of images.", 1, MAX_IMAGES)
    seed: int = option(0, "Random seed.", 0, MAX_SEED)
    size: int = option(64, "Side of an image, in pixels.", 8, MAX_SIZE)

    def layout(self) -> Layout:
        return Layout(count=self.n, size=self.size)

    def fresh_sample(self, rng: "np.random.Generator", count: int, size: int) -> np.ndarray:
        """`count` images under a seed drawn from `rng`, for a generator that builds on this one."""
        twin = replace(self, n=count, size=size, seed=int(rng.integers(MAX_SEED)))
        return np.concatenate([twin.render(*edges)["images"] for edges in pairwise(twin.block_edges())])


@dataclass(frozen=True, kw_only=True)
class DeviceGenerator(Generator):
    """Runs the dense StyleGAN, or may build on a generator that does."""

    device: str = option("auto", "For the dense StyleGAN: cpu, cuda, cuda:1 or mps.", identity=False)
    precision: str = option("auto", "Of the dense StyleGAN.", choices=PRECISIONS, identity=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_device_names(self.device)

    def on(self, device: str = "auto", precision: str = "auto") -> Self:
        given = {"device": device, "precision": precision}
        changes: dict[str, Any] = {key: value for key, value in given.items() if getattr(self, key) == "auto" != value}
        return replace(self, **changes) if changes else self


@dataclass(frozen=True, kw_only=True)
class CanvasGenerator(Generator):
    """Draws at its authors' size, or larger if need be, and reduces the result."""

    published_canvas: ClassVar[int] = 128

    canvas: int | None = option(None, "Side before it is reduced to --size.  [default: as published]", 8, 2 * MAX_SIZE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.canvas_side < self.size:
            raise InputError(f"size {self.size} would enlarge the {self.canvas} px canvas: raise --canvas too")

    @property
    def canvas_side(self) -> int:
        return self.canvas or max(self.published_canvas, self.size)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"canvas": self.canvas_side}
