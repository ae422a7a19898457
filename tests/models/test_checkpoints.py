"""Checkpoints as training scripts save them."""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision

import shapebias
from helpers import agree, inputs_of, refuses, succeeds, train
from shapebias.measures.decision import categories

NAME = "timm:test_resnet"


def network(seed=0, **settings):
    torch.manual_seed(seed)
    model = timm.create_model("test_resnet", zero_init_last=False, **settings)
    model(torch.randn(4, 3, 32, 32))  # so that BatchNorm has statistics of its own
    return model.eval()


def under(prefix, state):
    return {prefix + name: values for name, values in state.items()}


def body(model):
    return {name: values for name, values in model.state_dict().items() if not name.startswith("fc.")}


def moco(model):
    head = {"fc.0.weight": torch.ones(96, 96), "fc.2.weight": torch.ones(8, 96)}
    state = under("module.encoder_q.", body(model) | head) | under("module.encoder_k.", body(network(1)) | head)
    return {"epoch": 200, "arch": "resnet", "state_dict": state | {"module.queue": torch.ones(8, 9)}}


def dino(model):
    head = {"head.mlp.0.weight": torch.ones(8, 96)}
    return {
        "student": under("module.", under("backbone.", body(network(1))) | head),
        "teacher": under("backbone.", body(model)) | head,
        "args": argparse.Namespace(lr=0.1, output=Path("out")),
    }


def with_optimiser(model):
    optimiser = torch.optim.Adam(model.parameters())
    extras = {"args": argparse.Namespace(device=torch.device("cpu")), "best": np.float64(0.7), "seen": np.arange(3)}
    return {"model": model.state_dict(), "optimizer": optimiser.state_dict(), **extras}


LAYOUTS = {
    "plain": (lambda model: model.state_dict(), "", True),
    "DataParallel": (lambda model: under("module.", model.state_dict()), "", True),
    "compile": (lambda model: {"state_dict": under("_orig_mod.module.", model.state_dict())}, "", True),
    "Lightning": (lambda model: {"state_dict": under("net.", model.state_dict()), "loops": {"fit": {}}}, "", True),
    "a script's": (with_optimiser, "", True),
    "a whole module": (lambda model: model, "", True),
    "two copies": (lambda model: {"model": model.state_dict(), "best": model.state_dict()}, "", True),
    "MoCo": (moco, ":encoder_q", False),
    "DINO": (dino, ":teacher", False),
}
OLD_FORMAT = ("DataParallel", "a script's", "MoCo")  # of torch 1.5 and before


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_weights_are_found_under_the_usual_wrappers(few_stimuli, messages, layout):
    model, (wrapped, key, decides) = network(), LAYOUTS[layout]
    torch.save(wrapped(model), "last.pth", _use_new_zipfile_serialization=layout not in OLD_FORMAT)
    found = shapebias.evaluate(NAME, checkpoint=f"last.pth{key}", mean="imagenet", stimuli=few_stimuli, baselines=False)
    assert agree(found.embeddings, model.forward_head(model.forward_features(inputs_of(found)), pre_logits=True))
    assert ("decision" in found.result) == decides
    assert any(message.startswith("last.pth: took") and key[1:] in message for message in messages)


def test_a_torchvision_checkpoint_from_the_command_line(few_stimuli):
    model = torchvision.models.resnet18()
    safetensors.torch.save_file({name: values.half() for name, values in model.state_dict().items()}, "w.safetensors")
    line = ["eval", "torchvision:resnet18", "--checkpoint", "w.safetensors", "--stimuli", few_stimuli]
    found, expected = (
        json.loads(succeeds("shapebias", *line, "--json")),
        shapebias.evaluate(model.half(), stimuli="few"),
    )
    assert [found[name] for name in ("knn", "decision")] == [expected["knn"], expected["decision"]]
    assert "taken for ImageNet's classes" in succeeds("shapebias", *line)
    refuses("--checkpoint w.safetensors", "shapebias", "eval", "w.safetensors")


def test_a_sixteen_way_head_decides_in_the_order_given(few_stimuli):
    model, names = network(num_classes=16), sorted(categories())
    model.fc.bias.data[names.index("cat")] = 100
    torch.save(model.state_dict(), "head.pt")
    Path("classes.txt").write_text("\n".join(reversed(names)))
    settings = {"checkpoint": "head.pt", "mean": "imagenet", "stimuli": few_stimuli}
    assert shapebias.evaluate(NAME, **settings)["decision"]["shape_correct"] == 6
    reversed_ = shapebias.evaluate(NAME, classes="classes.txt", **settings)
    assert {row["decision"] for row in reversed_.per_image()} == {names[::-1][names.index("cat")]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (moco, "2 networks that fit"),
        (dino, "student.backbone, teacher.backbone"),
        (lambda model: {k: v for k, v in model.state_dict().items() if k != "bn1.bias"}, "lacks bn1.bias"),
        (lambda model: model.state_dict() | {"layer1.7.conv1.weight": torch.ones(1)}, "has layer1.7.conv1.weight"),
        (lambda model: model.state_dict() | {"bn1.bias": torch.ones(3)}, "bn1.bias has the shape (3,)"),
        (lambda model: {"other": torch.ones(3)}, "has no weight of"),
        (lambda model: [1, 2], "no named tensors"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_by_name(few_stimuli, content, cause):
    torch.save(content(network()), "bad.pt")
    refuses(cause, "shapebias", "eval", NAME, "--checkpoint", "bad.pt", "--mean", "imagenet", "--stimuli", few_stimuli)


def test_a_cut_file_and_unknown_constants_are_refused():
    torch.save(network().state_dict(), "whole.pt")
    Path("cut.pt").write_bytes(Path("whole.pt").read_bytes()[:5000])
    refuses("cut.pt can't be read", "shapebias", "eval", NAME, "--checkpoint", "cut.pt", "--mean", "imagenet")
    refuses("normalised", "shapebias", "eval", NAME, "--checkpoint", "whole.pt")


@pytest.mark.parametrize("function", [os.mkdir, Path.mkdir])
def test_nothing_in_a_checkpoint_is_run(function):
    class Calling:
        def __reduce__(self):
            return function, (Path("made"),)

    torch.save({"model": network().state_dict(), "extra": Calling()}, "odd.pt")
    try:
        shapebias.load_encoder(NAME, checkpoint="odd.pt", mean="imagenet")
    except ValueError as error:
        assert "we run no code" in str(error)
    assert not Path("made").exists()


def test_training_starts_from_a_checkpoint_and_knows_it_by_its_content(leaves):
    model = network()
    torch.save(dino(model), "dino.pth")
    started = train(leaves, "run", init="dino.pth:teacher", epochs=0).encoder().model.state_dict()
    assert all(torch.equal(started[name], values) for name, values in body(model).items() if values.ndim)
    torch.save(dino(network(2)), "dino.pth")
    with pytest.raises(ValueError, match="init"):
        train(leaves, "run", init="dino.pth:teacher")
