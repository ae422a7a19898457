"""Find a model's weights in a checkpoint, under whatever its training script wrapped them in."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from shapebias.models.checkpoint_files import plain_name, read_tensors
from shapebias.models.families.registry import family_of
from shapebias.models.names import checkpoint_and_key
from synthgen.support.errors import InputError
from synthgen.support.progress import log
from synthgen.support.text import first_few

Tensors = Mapping[str, Tensor]
MOST_PREFIXES = 32
TOP = "top"  # the key of a network whose names have no prefix
DERIVED = re.compile(r"(num_batches_tracked|attn_mask|relative_position_index|position_ids)$")  # from no training
REGISTERS = re.compile(r"reg\w*_tokens?")  # they would change the output, though every other key fits


class MisfitError(InputError):
    """A weight has another shape, as a position embedding has at another size."""


def _within(name: str, parents: list[str]) -> bool:
    return any(name.startswith(f"{parent}.") for parent in parents)


@dataclass(frozen=True)
class _Search:
    model: Any
    name: str
    file: str
    stored: Tensors

    @cached_property
    def heads(self) -> list[str]:
        return family_of(self.model).heads(self.model)

    @cached_property
    def needed(self) -> Tensors:
        state = self.model.state_dict()
        return {key: state[key] for key in state if not _within(key, self.heads) and not DERIVED.search(key)}

    def prefixes(self, key: str) -> list[str]:
        """Those with the most of the model's names come first."""
        wanted, found = set(map(plain_name, self.needed)), Counter[str]()
        for name in self.stored:
            starts = [0, *(dot.end() for dot in re.finditer(r"\.", name))]
            found.update(name[:start] for start in starts if name[start:] in wanted)
        return [prefix for prefix, _ in found.most_common() if not key or f".{plain_name(key)}." in f".{prefix}"]

    def under(self, prefix: str) -> Tensors:
        return {name.removeprefix(prefix): values for name, values in self.stored.items() if name.startswith(prefix)}

    def spare(self, given: Tensors) -> list[str]:
        own = {plain_name(name) for name in (*self.model.state_dict(), *dict(self.model.named_buffers()))}
        return [name for name in given if name not in own and not DERIVED.search(name)]

    def fault(self, prefix: str) -> InputError | None:
        given, where = self.under(prefix), f"{self.file}{f' (under {prefix[:-1]})' if prefix else ''}"
        if missing := [name for name in self.needed if plain_name(name) not in given]:
            return InputError(f"{where} lacks {first_few(missing, 3)} of {self.name}: is it of another architecture?")
        for name, values in self.needed.items():
            if (found := tuple(given[plain_name(name)].shape)) != values.shape:
                return MisfitError(
                    f"{name} has the shape {found} in {where}, and {tuple(values.shape)} in {self.name}: "
                    "name its own architecture, and give the --size that it was built for"
                )
        body = [name for name, part in self.model.named_children() if _within_any(self.needed, name)]
        extra = [name for name in self.spare(given) if _within(name, body) or REGISTERS.fullmatch(name)]
        if extra := [name for name in extra if not _within(name, self.heads)]:
            return InputError(f"{where} has {first_few(extra, 3)}, which {self.name} lacks: name its own architecture")
        return None

    def is_same_network(self, one: str, other: str) -> bool:
        names = map(plain_name, self.needed)
        return all(torch.equal(self.stored[one + name], self.stored[other + name]) for name in names)

    def only_prefix(self, key: str) -> str:
        if not (prefixes := self.prefixes(key)):
            tops = first_few(list(dict.fromkeys(".".join(name.split(".")[:2]) for name in self.stored)), 4)
            under, first = f" under {key}" if key else "", next(iter(self.needed), "")
            raise InputError(f"{self.file} has no weight of {self.name}{under}, such as {first}: it holds {tops}")
        faults = {prefix: self.fault(prefix) for prefix in prefixes[:MOST_PREFIXES]}
        fitting = [prefix for prefix, fault in faults.items() if not fault]
        if not fitting:
            raise faults[prefixes[0]] or AssertionError
        if key and f"{key}." in fitting:
            return f"{key}."
        if not all(self.is_same_network(fitting[0], other) for other in fitting[1:]):
            names = [prefix[:-1] or TOP for prefix in fitting]
            raise InputError(
                f"{self.file} holds {len(names)} networks that fit {self.name} ({first_few(names)}): "
                f"choose one, as in {self.file}:{names[0]}"
            )
        return fitting[0]


def _within_any(names: Tensors, parent: str) -> bool:
    return any(_within(name, [parent]) for name in names)


def _take_head(model: Any, head: str, given: Tensors) -> int:
    """Its number of outputs, which may be any. Where the file lacks it, it is taken off, and that is 0."""
    layer, weight, bias = model.get_submodule(head), *(given.get(f"{head}.{part}") for part in ("weight", "bias"))
    own = getattr(layer, "weight", None)
    if own is None or weight is None or weight.shape[1:] != own.shape[1:]:
        model.set_submodule(head, nn.Identity())
        return 0
    layer.weight = nn.Parameter(weight.float().clone())
    layer.bias = None if bias is None else nn.Parameter(bias.float().clone())
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", len(weight))
    return len(weight)


@dataclass(frozen=True)
class Taken:
    prefix: str
    outputs: int | None  # of its classifier; 0 without one, and None for a model whose parts we don't know


def load_checkpoint(model: Any, name: str, checkpoint: str) -> Taken:
    """Give the model the weights of `FILE` or `FILE:KEY`, and say what was taken."""
    path, key = checkpoint_and_key(checkpoint)
    if not path.is_file():
        raise InputError(f"the checkpoint {path} {'is not a file' if path.exists() else 'does not exist'}")
    search = _Search(model, name, str(path), read_tensors(path))
    prefix = "" if key == TOP and not search.fault("") else search.only_prefix(key)
    given = search.under(prefix)
    model.load_state_dict({name: given[plain_name(name)] for name in search.needed}, strict=False)
    spare = dict.fromkeys(name.partition(".")[0] for name in search.spare(given))
    outputs = [_take_head(model, head, given) for head in search.heads]
    taken = Taken(prefix[:-1], outputs[0] if outputs else None)
    classifier = {None: "", 0: ", and no classifier"}.get(
        taken.outputs, f", and a classifier of {taken.outputs} outputs"
    )
    log.info(
        f"{path}: took {len(search.needed)} tensors{f' under {taken.prefix}' if prefix else ''}{classifier}"
        + (f". Left out: {first_few(list(spare), 5)}" if spare else "")
    )
    return taken
