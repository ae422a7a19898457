"""The settings of a run, split by job: what decides its weights, what it measures, and how it is executed."""

from dataclasses import dataclass
from typing import Any, Self

from shapebias.data.settings import SubsetSettings, ViewSettings
from shapebias.evaluation.config import Measuring
from shapebias.models.names import DEFAULT_MODEL, OWN_MODELS, RESNETS, TIMM_PREFIX, check_model_name
from shapebias.training.objectives.registry import OBJECTIVES, objective_named
from shapebias.training.recipes import DEFAULT_RECIPE, overridden, read_recipe
from shapebias.training.schedules import SCHEDULES
from synthgen.source import MAX_SIZE, MIN_SIZE, PRECISIONS, check_device_names
from synthgen.support.errors import InputError, require_keys
from synthgen.support.files import PathLike
from synthgen.support.settings import MAX_SEED, Settings, option

MAX_EPOCHS, MAX_STEPS = 100_000, 10**9
PROJECTORS = ("none", "linear", "mlp", "mlp-bn")
OPTIMISERS = ("adamw", "sgd", "lars", "muon")
SWITCH = ("auto", "on", "off")
# Every identity has these. Any other field is in it only when it is not at its default, so stored runs keep theirs.
FIRST_FIELDS = (
    "model", "objective", "seed", "lr", "weight_decay", "batch_size", "temperature", "projector", "stem", "size",
    "augment", "strength", "normalise", "images", "fraction", "subset_by", "equal_steps", "label", "fold", "shots",
    "pretrained", "freeze",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    model: str | None = option(None, f"{', '.join(OWN_MODELS)} or timm:NAME.  [default: resnet18]")
    stem: str = option(
        "standard", "small: a ResNet starts with 3x3 at stride 1, and no pooling.", choices=("standard", "small")
    )
    size: int | None = option(
        None, "Input side.  [default: the dataset's; a pretrained model's own at most]", MIN_SIZE, MAX_SIZE
    )
    normalise: str = option(
        "model", "By the model's constants, or the training images' own.", choices=("model", "data")
    )
    pretrained: bool = option(False, "Start from a timm model's published weights.")
    init: str | None = option(
        None, "Start from this run, or from a checkpoint of --model: FILE or FILE:KEY.", identity=False
    )
    freeze: bool = option(False, "Train only the linear classifier.")

    def __post_init__(self) -> None:
        super().__post_init__()
        model = self.model or DEFAULT_MODEL
        check_model_name(model)
        if self.pretrained and self.init:
            raise InputError("give --pretrained or --init, not both")
        if self.pretrained and not model.startswith(TIMM_PREFIX):
            raise InputError("--pretrained needs a timm model, such as timm:resnet18.a1_in1k")
        if self.stem == "small" and model not in RESNETS:
            raise InputError("--stem small is for resnet18 and resnet50")


@dataclass(frozen=True, kw_only=True)
class ObjectiveSettings(Settings):
    temperature: float = option(0.5, "Of the SimCLR loss.", 0.001, 100)
    projector: str = option("none", "The projection head. mlp-bn has BatchNorm.", choices=PROJECTORS)
    label_smoothing: float = option(0.0, "Supervised: the share of a label that is spread over all classes.", 0, 1)
    mixup: float = option(0.0, "Supervised: blend pairs of images, by weights from Beta(x, x).", 0, 100)
    cutmix: float = option(0.0, "Supervised: paste a box, by areas from Beta(x, x). With --mixup, half each.", 0, 100)


@dataclass(frozen=True, kw_only=True)
class OptimiserSettings(Settings):
    optimizer: str = option("adamw", "Muon takes the hidden weights, and AdamW the rest.", choices=OPTIMISERS)
    lr: float = option(1e-4, "The peak learning rate.", 1e-12, 1e12)
    adam_lr: float = option(2e-3, "With Muon: the peak rate of what AdamW takes.", 1e-12, 1e12)
    classifier_lr: float | None = option(
        None, "Supervised: a peak rate of the classifier's own. A new one needs more than the encoder.", 1e-12, 1e12
    )
    momentum: float = option(0.9, "Of SGD, LARS and Muon, and AdamW's first beta.", 0, 0.9999)
    weight_decay: float = option(0.0, "It spares norms, biases and position embeddings.", 0, 10)
    decay_all: bool = option(False, "Let weight decay reach those too.")
    schedule: str = option("constant", "linear and cosine end at zero.", choices=tuple(SCHEDULES))
    warmup: float = option(0.0, "The share of the steps over which the rate rises.", 0, 1)

    @property
    def outside_hidden_weights(self) -> tuple[str, float]:
        """The optimiser and the peak rate of all but the encoder's weights."""
        return ("adamw", self.adam_lr) if self.optimizer == "muon" else (self.optimizer, self.lr)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(SubsetSettings, ViewSettings, OptimiserSettings, ObjectiveSettings, NetworkSettings):
    """What was asked for, where None leaves the choice to us. A `Plan` has made those choices.

    The defaults are those of Benarous et al. 2023.
    """

    objective: str | None = option(None, f"{', '.join(OBJECTIVES)}.  [default: simclr; supervised with --label]")
    epochs: int = option(100, "A finished run at a constant rate can be given more.", 0, MAX_EPOCHS, identity=False)
    steps: int | None = option(
        None, "Train for this many, whatever the data's size. --epochs then cuts them into parts.", 1, MAX_STEPS
    )
    batch_size: int = option(64, "Images in a step, over all ranks. SimCLR makes two views of each.", 2, 65_536)
    seed: int = option(0, "For the weights, the subset, the order and the augmentation.", 0, MAX_SEED)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "objective", self.objective_name)
        uses_labels = self.uses_labels
        if (self.label or self.freeze) and not uses_labels:
            raise InputError("--label and --freeze need --objective supervised")
        if self.projector != "none" and uses_labels:
            raise InputError("--projector is for --objective simclr or align-uniform")
        if (self.label_smoothing or self.mixup or self.cutmix) and not uses_labels:
            raise InputError("--label-smoothing, --mixup and --cutmix need --objective supervised")
        if self.classifier_lr and not uses_labels:
            raise InputError("--classifier-lr needs --objective supervised")
        if self.steps and (not self.epochs or self.steps % self.epochs):
            raise InputError(f"{self.steps:,} steps can't be cut into {self.epochs:,} equal epochs: change either")

    @property
    def objective_name(self) -> str:
        return self.objective or ("supervised" if self.label or self.freeze else "simclr")

    @property
    def uses_labels(self) -> bool:
        return objective_named(self.objective_name).uses_labels

    def identity(self) -> dict[str, Any]:
        changed = self.changed()
        found = {name: value for name, value in super().identity().items() if name in FIRST_FIELDS or name in changed}
        length_matters = self.steps or self.warmup or self.schedule != "constant"
        return found | {"epochs": self.epochs} if length_matters else found


@dataclass(frozen=True, kw_only=True)
class Monitoring(Measuring):
    """What is measured and kept during training. It never changes the weights."""

    eval_every: int = option(1, "Epochs between evaluations. The first and last are always evaluated.", 1, MAX_EPOCHS)
    keep_every: int | None = option(None, "Also keep the weights of every Nth epoch.", 1, MAX_EPOCHS)
    tensorboard: bool = option(False, "Write TensorBoard logs too.")

    def is_due(self, epoch: int, last: int) -> bool:
        return epoch % self.eval_every == 0 or epoch == last


@dataclass(frozen=True, kw_only=True)
class Execution(Settings):
    """These change the speed, and the result only by rounding."""

    device: str = option("auto", "cpu, cuda, cuda:1 or mps.")
    precision: str = option("auto", "auto is bfloat16 where the hardware has it.", choices=PRECISIONS)
    compile: str = option("auto", "torch.compile. auto is for long runs on CUDA.", choices=SWITCH)
    graph: bool = option(True, "On CUDA, replay each step as one graph.")
    stream: str = option("auto", "Read images from disk as needed. auto is for data that doesn't fit.", choices=SWITCH)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_device_names(self.device)


@dataclass(frozen=True)
class Job:
    """All that `train` needs."""

    data: Any  # a dataset, its folder, images, an archive or a name
    out: PathLike | None
    config: TrainConfig
    monitoring: Monitoring
    execution: Execution

    @classmethod
    def of(cls, data: Any, out: PathLike | None = None, **settings: Any) -> Self:
        """Sort keyword settings into the three configs. They override those of `recipe`, a name or a TOML file."""
        options = {key.replace("-", "_"): value for key, value in settings.items()}
        require_keys(options, ["recipe", *TrainConfig.names(), *Monitoring.names(), *Execution.names()])
        values = overridden(read_recipe(options.pop("recipe", None) or DEFAULT_RECIPE, TrainConfig.from_dict), options)
        return cls(
            data, out, TrainConfig.picked_from(values), Monitoring.picked_from(values), Execution.picked_from(values)
        )
