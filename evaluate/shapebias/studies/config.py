"""The settings of the commands that are small studies."""

from dataclasses import dataclass

from shapebias.training.config import MAX_EPOCHS, MAX_STEPS, TrainConfig
from synthgen.source import MAX_IMAGES, MAX_SIZE, check_device_names
from synthgen.support.errors import InputError
from synthgen.support.settings import MAX_SEED, Settings, option


@dataclass(frozen=True, kw_only=True)
class Sharing(Settings):
    together: int | None = option(None, "Small runs that share a device at once.  [default: 4 on CUDA, else 1]", 1, 64)


@dataclass(frozen=True, kw_only=True)
class ScoreConfig(Settings):
    downstream: str = option("tiny-imagenet", "The labelled images to probe on: a name, folder, archive or dataset.")
    stimuli: str | None = option(None, "As for eval.  [default: cue-conflict]")
    recipe: str = option("quick", "How to train: quick, baradad, paper or a TOML file.")
    seeds: int = option(1, "Runs on each dataset. With several, it says which differences hold.", 1, 100)
    seed: int = option(0, "The first of those.", 0, MAX_SEED - 100)
    steps: int | None = option(None, "Of each run.  [default: the recipe's]", 1, MAX_STEPS)
    model: str | None = option(None, "As for train.  [default: the recipe's]")
    images: int | None = option(
        None, "Use this many of each dataset at most.  [default: the recipe's, or 16,000]", 2, MAX_IMAGES
    )
    probe_images: int = option(10_000, "Probe on this many of each split at most.", 2, MAX_IMAGES)
    probe_holdout: bool = option(False, "Score on a tenth of the training split, so that a search never sees the rest.")
    photographs: bool = option(True, "Also train on images of --downstream that the probe doesn't use.")


@dataclass(frozen=True, kw_only=True)
class DiversityConfig(Settings):
    slope: bool = option(True, "Train for the paper's estimator. Without it, only embeddings are measured.")
    model: str = option("resnet18", "The model to train, with SimCLR.")
    epochs: int = option(100, "Of each run.", 1, MAX_EPOCHS)
    fractions: str = option("0.05,0.25,0.5,0.75,1", "Shares of the data, with commas between.")
    seeds: int = option(1, "Runs at each share.", 1, 100)
    equal_steps: bool = option(False, "Give every share as many steps, so that only the data differs.")
    images: int | None = option(None, "Train on at most this many images.", 2, MAX_IMAGES)
    batch_size: int = option(64, "Images in a step.", 2, 65_536)
    stimuli: str | None = option(None, "As for eval.  [default: cue-conflict]")
    eval_every: int = option(1, "Epochs between evaluations.", 1, MAX_EPOCHS)
    encoder: str | None = option(
        None, "For the Vendi score and the reference: a model, as for eval.  [default: DINOv2-S]"
    )
    reference: str | None = option(None, "A dataset for the Frechet distance, precision and recall.")
    sample: int = option(5000, "Images to embed from each dataset.", 4, 50_000)
    feature_size: int | None = option(
        None, "Side at which they are embedded.  [default: their own, and 224 at most]", 8, MAX_SIZE
    )
    device: str = option("auto", "cpu, cuda, cuda:1 or mps.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_device_names(self.device)
        for fraction in self.fraction_list:
            TrainConfig(model=self.model, fraction=fraction)

    @property
    def fraction_list(self) -> list[float]:
        try:
            fractions = sorted({float(part) for part in self.fractions.split(",")})
        except ValueError:
            fractions = []
        if len(fractions) < 2:
            raise InputError(f"fractions must be two or more numbers, such as 0.25,0.5,1, not {self.fractions!r}")
        return fractions
