"""Which images a run is shown, and how."""

from dataclasses import dataclass

from shapebias.data.schemes import LEAST_CROP, SCHEMES, STEPS, steps_of
from synthgen.source import MAX_IMAGES, MAX_SIZE, MIN_SIZE
from synthgen.support.errors import InputError
from synthgen.support.settings import Settings, option

CUE_CONFLICT, PROCEDURAL, NO_STIMULI = "cue-conflict", "procedural", "none"  # the stimuli that have names
WITHOUT_A_FRACTION = {"equal_steps": False, "subset_by": "image"}  # other values then change nothing


@dataclass(frozen=True, kw_only=True)
class SubsetSettings(Settings):
    images: int | None = option(None, "Use at most this many images of each split, before --fraction.", 2, MAX_IMAGES)
    fraction: float = option(1.0, "Share of the training images. Subsets are nested and stratified.", 1e-6, 1)
    subset_by: str = option("image", "class: the fraction keeps whole classes.", choices=("image", "class"))
    equal_steps: bool = option(False, "Give a fraction as many steps in an epoch as the whole data has.")
    label: str | None = option(None, "Which label to learn, on data that has both.", choices=("shape", "texture"))
    fold: int = option(0, "Which of the five splits --label uses.", 0, 4)
    shots: int | None = option(
        None, "Base to novel: train on this many images of half of --label's classes.", 1, 10_000
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.shots or self.fold) and not self.label:
            raise InputError("--shots and --fold need --label")
        if self.shots and self.fraction < 1:
            raise InputError("--shots chooses its own images: leave out --fraction")


@dataclass(frozen=True, kw_only=True)
class ViewSettings(Settings):
    augment: str | None = option(
        None,
        f"Schemes ({', '.join(SCHEMES)}) and steps ({', '.join(STEPS)}), joined by +.  [default: by the data's kind]",
    )
    strength: float = option(0.5, "Of the colour step, which the simclr scheme has.", 0, 2.5)
    least_crop: float = option(LEAST_CROP, "The smallest share of an image's area that a crop takes.", 0.001, 1)
    view_size: int | None = option(
        None, "Side of the training views. Measuring stays at --size.  [default: --size]", MIN_SIZE, MAX_SIZE
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        steps_of(self.augment or "none")
