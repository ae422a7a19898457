"""The objectives by name, known without importing torch."""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from synthgen.support.errors import InputError, unknown

if TYPE_CHECKING:
    from shapebias.training.objectives.base import Objective

Registered = TypeVar("Registered", bound="type[Objective]")


class Entry(NamedTuple):
    where: "str | type[Objective]"
    uses_labels: bool  # the network then ends in a classifier, and is validated

    def load(self) -> "type[Objective]":
        return pkgutil.resolve_name(self.where) if isinstance(self.where, str) else self.where


OBJECTIVES = {
    "simclr": Entry("shapebias.training.objectives.simclr:SimCLR", uses_labels=False),
    "align-uniform": Entry("shapebias.training.objectives.align_uniform:AlignUniform", uses_labels=False),
    "supervised": Entry("shapebias.training.objectives.supervised:Supervised", uses_labels=True),
}


def objective_named(name: str) -> Entry:
    if name not in OBJECTIVES:
        raise unknown("objective", name, OBJECTIVES)
    return OBJECTIVES[name]


def register_objective(name: str, *, uses_labels: bool = False) -> Callable[[Registered], Registered]:
    """A decorator after which this process's runs and studies may name a user's own `Objective`."""
    if name in OBJECTIVES and isinstance(OBJECTIVES[name].where, str):
        raise InputError(f"{name!r} is a built-in objective: choose another name")

    def register(objective: Registered) -> Registered:
        OBJECTIVES[name] = Entry(objective, uses_labels)
        return objective

    return register
