"""Run a text encoder over many short prompts."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from shapebias.models.products import fast_products
from synthgen.support.devices import one_torch_thread
from synthgen.support.parallel import available_cores, ordered_map
from synthgen.support.progress import progress_bar

BATCH = 128
PACK_TOKENS = 256  # attention among more would cost as much as sharing saves

Prompt = tuple[int, ...]


def in_batches(embed: Callable[[Sequence[str]], Tensor], texts: Sequence[str], device: torch.device) -> Tensor:
    """Texts of like length go together, so that there is little padding."""
    order, parts = torch.tensor(list(map(len, texts))).argsort(stable=True), []
    with fast_products(device), progress_bar(len(texts), "prompts", unit=" prompts", leave=False) as bar:
        for rows in order.split(BATCH):
            parts.append(embed([texts[row] for row in rows.tolist()]))
            bar.update(len(rows))
    return torch.cat(parts)[order.argsort()]


class _Pack(NamedTuple):
    nodes: dict[Prompt, int]  # each distinct beginning of its prompts, which ends in one token of the pack
    prompts: list[Prompt]


def _packs(prompts: Sequence[Prompt]) -> Iterator[_Pack]:
    pack = _Pack({}, [])
    for prompt in sorted(set(prompts)):
        if len(pack.nodes) >= PACK_TOKENS:
            yield pack
            pack = _Pack({}, [])
        for length in range(1, len(prompt) + 1):
            pack.nodes.setdefault(prompt[:length], len(pack.nodes))
        pack.prompts.append(prompt)
    yield pack


def _inputs(pack: _Pack) -> list[Tensor]:
    """Tokens, their places in their prompts, a mask that shows each token its own beginning, and the last tokens."""
    mask = torch.full((len(pack.nodes), len(pack.nodes)), -torch.inf).numpy()
    for beginning, node in pack.nodes.items():
        if len(beginning) > 1:
            mask[node] = mask[pack.nodes[beginning[:-1]]]
        mask[node, node] = 0
    tokens, places = torch.tensor([(beginning[-1], len(beginning) - 1) for beginning in pack.nodes]).T
    return [tokens, places, torch.from_numpy(mask), torch.tensor([pack.nodes[prompt] for prompt in pack.prompts])]


def with_shared_prefixes(embed: Callable[..., Tensor], prompts: Sequence[Prompt], device: torch.device) -> Tensor:
    """For a causal model, in which a beginning that prompts share has the same states in each, and is computed once."""

    @torch.no_grad()
    def run(pack: _Pack) -> dict[Prompt, Tensor]:
        inputs = [part.to(device) for part in _inputs(pack)]
        with fast_products(device):
            return dict(zip(pack.prompts, embed(*inputs), strict=True))

    on_cpu, vectors = device.type == "cpu", dict[Prompt, Tensor]()
    with one_torch_thread(on_cpu), progress_bar(len(set(prompts)), "prompts", unit=" prompts", leave=False) as bar:
        for found in ordered_map(run, zip(_packs(prompts)), available_cores() if on_cpu else 1):
            vectors |= found
            bar.update(len(found))
    return torch.stack([vectors[prompt] for prompt in prompts])
