"""Our data in other libraries' trainers."""

import pickle
import tracemalloc
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import timm.data
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import synthgen


@dataclass(frozen=True, kw_only=True)
class Numbered(synthgen.Generator):
    name = "numbered"

    def block_edges(self):
        return self.even_blocks(7)

    def render(self, start, stop):
        return {"images": np.ones((stop - start, self.size, self.size, 3), np.uint8), "labels": np.arange(start, stop)}


def join(monkeypatch, rank, ranks):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: rank)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: ranks)


@given(count=st.integers(1, 90), ranks=st.integers(1, 5), buffer=st.integers(1, 40), shuffle=st.booleans())
def test_ranks_get_even_shares_with_each_image_once(count, ranks, buffer, shuffle):
    shares = []
    for rank in range(ranks):
        stream = synthgen.Stream(Numbered(n=count, size=8), buffer=buffer, shuffle=shuffle)
        with pytest.MonkeyPatch.context() as patch:
            join(patch, rank, ranks)
            length, spawned = len(stream), pickle.dumps(stream)
        shares.append([label for _, label in pickle.loads(spawned)])
        assert len(shares[-1]) == length and length in (count // ranks, -(-count // ranks))
    assert (np.sort if shuffle else np.asarray)(np.concatenate(shares)).tolist() == list(range(count))


@pytest.mark.filterwarnings("ignore:This DataLoader")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_give_the_stored_images_once_in_a_new_order(context):
    source = synthgen.Fractals(n=300, classes=3, size=16)
    stored = synthgen.generate(source, "stored").as_pil(np.array)
    options = {"num_workers": 2, "multiprocessing_context": context, "persistent_workers": True}
    loader = DataLoader(synthgen.Stream(source, np.array), None, **options)
    first, second = ([(image.numpy().tobytes(), label) for image, label in loader] for _ in range(2))
    assert Counter(first) == Counter(second) == Counter((image.tobytes(), label) for image, label in stored)
    assert first != second and len({label for _, label in first[:30]}) == 3 and stored[0][0].shape == (16, 16, 3)


def test_the_order_follows_torchs_seed():
    stream, orders = synthgen.Stream(Numbered(n=50, size=8)), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        orders.append([label for _, label in stream])
    assert orders[0] == orders[1] != orders[2]


def test_memory_does_not_grow_with_the_count():
    def peak(count):
        tracemalloc.start()
        assert sum(1 for _ in synthgen.Stream(Numbered(n=count, size=128), buffer=100)) == count
        return (tracemalloc.get_traced_memory()[1], tracemalloc.stop())[0]

    assert peak(3000) < 1.2 * peak(300)


def test_a_stored_dataset_is_pointed_to_its_twin(leaves):
    with pytest.raises(ValueError, match="as_pil"):
        synthgen.Stream(synthgen.open_dataset(leaves))


@pytest.fixture(params=["stream", "stored"])
def with_transform(request):
    source = synthgen.Fractals(n=64, classes=2, size=32)
    if request.param == "stored":
        return synthgen.generate(source, "stored").as_pil
    return lambda transform=None: synthgen.Stream(source, transform)


def losses_of(model, loader, loss_of):
    optimiser, losses = torch.optim.AdamW(model.parameters(), 3e-3), []
    for _ in range(8):
        for images, labels, *_ in loader:
            optimiser.zero_grad()
            (loss := loss_of(images, labels)).backward()
            optimiser.step()
            losses.append(loss.item())
    return np.array(losses)


def test_torchvision_takes_the_images(with_transform):
    steps = v2.Compose([v2.RandomResizedCrop(16), v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.PILToTensor()])
    assert next(iter(DataLoader(with_transform(steps), 8)))[0].shape == (8, 3, 16, 16)


def test_a_few_steps_of_timm(with_transform):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=2)
    options = {"is_training": True, "use_prefetcher": False, "num_workers": 0, "persistent_workers": False}
    loader = timm.data.create_loader(with_transform(), (3, 32, 32), 32, scale=(0.8, 1), **options)
    losses = losses_of(model, loader, lambda images, labels: torch.nn.functional.cross_entropy(model(images), labels))
    assert len(losses) == 16 and losses[-4:].mean() < 0.8 * losses[:4].mean()


def test_a_few_steps_of_lightly(with_transform):
    from lightly.loss import NTXentLoss
    from lightly.transforms import SimCLRTransform

    torch.manual_seed(0)
    model, loss = timm.create_model("test_resnet", num_classes=16), NTXentLoss()
    loader = DataLoader(with_transform(SimCLRTransform(32, min_scale=0.8, cj_prob=0)), 32)
    losses = losses_of(model, loader, lambda views, labels: loss(*map(model, views)))
    assert len(losses) == 16 and losses[-4:].mean() < losses[:4].mean()
