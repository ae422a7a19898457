"""The parts of a model that differ between libraries. This base is for a model that we don't know."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from shapebias.models.encoder import Encoder


class Passed(NamedTuple):
    embedding: Any  # as the model gives it, before any pooling of ours
    outputs: Any  # a classifier's logits, or the vector that is compared with text


class Family:
    tunable = False  # whether a copy may be made channels-last, and run in threads

    @property
    def is_known(self) -> bool:
        return type(self) is not Family

    def is_whole(self, model: Any) -> bool:
        """Whether the module is one of the library's image models, and not a mere part."""
        return True

    def prepare(self, model: Any) -> Callable[[], None]:
        """Make ready for `forward`, and give a way to undo that."""
        return lambda: None

    def forward(self, model: Any, images: Tensor, *, whole: bool) -> Passed:
        """Without `whole`, the outputs may be None."""
        output = model(images)
        return Passed(output, output)

    def encoder(self, model: Any, name: str) -> Encoder:
        """With the preprocessing and the classes that the module itself tells."""
        return Encoder(model, name)

    def heads(self, model: Any) -> list[str]:
        """The names of the layers that give the logits."""
        return []

    def twin(self, model: Any) -> tuple[Callable[[], nn.Module | None], Any] | None:
        """As `Encoder.untrained` and its key. Only the architecture's own constructor knows how it starts."""
        return None


def is_built_alike(one: nn.Module, other: nn.Module) -> bool:
    shapes = [{name: values.shape for name, values in model.state_dict().items()} for model in (one, other)]
    return shapes[0] == shapes[1] and repr(one) == repr(other)
