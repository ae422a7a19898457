"""Ordinary modules of users, on which a tuned or careless pass gives wrong numbers."""

import copy
import json
import random
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn.utils import parametrizations

import shapebias
from helpers import agree, inputs_of, noise_image, refuses, succeeds, train, write_tree
from shapebias.measures.decision import categories


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def measured(few_stimuli):
    return lambda model, **settings: shapebias.evaluate(model, stimuli=few_stimuli, **{"baselines": False} | settings)


def state_of(model):
    return copy.deepcopy(model.state_dict()), [module.training for module in model.modules()]


def is_unchanged(model, before):
    state, modes = state_of(model)
    return modes == before[1] and all(torch.equal(values, before[0][name]) for name, values in state.items())


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "wrap", [nn.utils.spectral_norm, nn.utils.weight_norm, parametrizations.spectral_norm, parametrizations.weight_norm]
)
@pytest.mark.parametrize("library", ["none", "timm"])
def test_normalised_weights_give_the_plain_forward_pass(measured, wrap, library, either_convolution):
    if library == "timm":
        model = timm.create_model("test_resnet", num_classes=0, zero_init_last=False)
        wrap(model.layer2[0].conv2)
    else:
        layers = [nn.Conv2d(3, 64, 3), wrap(nn.Conv2d(64, 64, 3, padding=1)), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        model = nn.Sequential(*layers, wrap(nn.Linear(64, 8)))
    before = state_of(model)
    found = measured(model)
    assert is_unchanged(model, before) and agree(found.embeddings, model.eval()(inputs_of(found)))


def test_a_network_that_flattens_with_view(measured):
    class Flattening(nn.Conv2d):
        def forward(self, images):
            return super().forward(images).view(len(images), -1)

    model = Flattening(3, 4, 8, stride=8)
    found = measured(model)
    assert agree(found.embeddings, model(inputs_of(found)))


@pytest.mark.parametrize("way", ["called", "method", "hidden"])
def test_a_function_around_a_module_in_training_mode(measured, way):
    model = timm.create_model("test_resnet", drop_rate=0.5).train()
    before, holder = state_of(model), {"model": model}
    function = {
        "called": lambda x: model(x),
        "method": lambda x: model.forward_head(model.forward_features(x)),
        "hidden": lambda x: holder["model"](x),
    }[way]
    found = measured(function)
    assert is_unchanged(model, before) and agree(found.embeddings, model.eval()(inputs_of(found)))


def test_the_untrained_row_is_the_architectures_own_start(measured, shapes):
    fresh = torchvision.models.resnet18()
    found = shapebias.evaluate(fresh, stimuli=shapes)
    assert found["baselines"]["untrained"]["knn"] == found["knn"]  # both come from seed 0
    assert "untrained" not in measured(nn.Conv2d(3, 4, 3), baselines=True)["baselines"]
    fresh.conv1 = nn.Conv2d(3, 64, 3)
    assert "untrained" not in measured(fresh, baselines=True)["baselines"]


@pytest.mark.parametrize("wrap", [lambda model: model, nn.DataParallel, torch.compile])
def test_a_bare_torchvision_classifier_gives_its_pooled_feature_and_decides(measured, wrap):
    model = torchvision.models.resnet18().eval()
    found = measured(wrap(model))
    images, table = inputs_of(found), categories()
    assert agree(found.embeddings, nn.Sequential(*list(model.children())[:-1])(images).flatten(1))
    shares = model(images).softmax(1).detach()
    expected = [max(table, key=lambda name: row[table[name]["imagenet"]].mean()) for row in shares]
    assert [row["decision"] for row in found.per_image()] == expected


@pytest.mark.parametrize(("size", "layer"), [(32, "features"), (96, "features"), (64, "features.0.0")])
def test_a_layer_of_a_swin_gives_one_value_a_channel(measured, size, layer):
    width = 16  # at 64 px, the first map then has three equal sides
    model = torchvision.models.SwinTransformer([4, 4], width, [1, 1], [1, 2], [4, 4]).eval()
    found = measured(model, layer=layer, size=size)
    maps = model.get_submodule(layer)(inputs_of(found))
    assert agree(found.embeddings, maps.mean((1, 2) if layer == "features" else (2, 3)))


def test_tokens_give_the_class_token_or_their_mean(measured):
    for settings in ({}, {"class_token": False, "global_pool": "avg"}):
        model, seen = timm.create_model("test_vit", img_size=32, patch_size=8, **settings).eval(), []
        found = measured(model, layer="blocks.1")
        model.blocks[1].register_forward_hook(lambda _, __, output, seen=seen: seen.append(output))
        model(inputs_of(found))
        assert agree(found.embeddings, seen[0].mean(1) if settings else seen[0][:, 0])


@pytest.mark.parametrize("name", ["cait_xxs24_224", "xcit_nano_12_p16_224"])
def test_attention_is_refused_where_no_class_token_attends(shapes, name):
    with pytest.raises(ValueError, match=r"no class token attends|not a ViT"):
        shapebias.attend(timm.create_model(name, img_size=32, depth=2), shapes, layer=0, count=2)


def timm_folder(folder, architecture, model_args, **published):
    model = timm.create_model(architecture, **model_args)
    config = {"architecture": architecture, "model_args": model_args, "num_classes": model.num_classes}
    config["pretrained_cfg"] = model.pretrained_cfg | {"input_size": [3, 32, 32], "tag": None}
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config | published))
    torch.save(model.state_dict(), Path(folder, "pytorch_model.bin"))
    return model


@pytest.mark.parametrize("name", ["xcit_nano_12_p16_224", "deit_tiny_distilled_patch16_224"])
def test_unusual_heads_evaluate_and_freeze(measured, shapes, name):
    model = timm_folder("net", name, {"img_size": 32, "depth": 1}).eval()
    found = measured("timm:net")
    assert agree(found.embeddings, model.forward_head(model.forward_features(inputs_of(found)), pre_logits=True))
    run = train(shapes, "run", model="timm:net", pretrained=True, objective="supervised", freeze=True, lr=0.01)
    before, after = model.state_dict(), run.encoder().model.state_dict()
    changed = [key for key in after if not torch.equal(before[key], after[key])]
    assert changed and all(key.startswith("head") for key in changed)


def test_a_published_heads_rows_are_matched_by_name():
    model = timm_folder("net", "test_resnet", {"num_classes": 3}, label_names=["owl", "cat", "dog"])
    write_tree("pets", {f"{name}/{seed}.png": noise_image(seed, 32) for name in ("cat", "owl") for seed in range(10)})
    run = train("pets", "run", model="timm:net", pretrained=True, objective="supervised", epochs=0)
    assert torch.equal(run.encoder().model.fc.weight, model.fc.weight[[1, 0]])


def test_idle_outputs_are_no_imagenet_classes():
    for tag, decides in (("fb_dino", False), ("fb_in1k", True)):
        with torch.device("meta"):
            model = timm.create_model(f"resmlp_12_224.{tag}")
        assert (shapebias.load_encoder(model).imagenet_indices is not None) == decides


def test_a_result_says_which_weights_and_that_a_probe_froze_them(measured, shapes):
    assert measured("timm:resnet18")["protocol"]["weights"] == "resnet18.a1_in1k"
    checksums = set()
    for _ in range(2):
        timm_folder("net", "test_resnet", {})
        checksums.add(measured("timm:net")["protocol"]["weights_checksum"])
    assert len(checksums) == 2
    assert "frozen encoder" in succeeds("shapebias", "eval", "timm:net", "--stimuli", "none", "--downstream", shapes)


def test_the_pixel_baseline_of_saved_embeddings_has_their_size(shapes):
    pixels = shapebias.evaluate("pixels", stimuli=shapes, size=8)
    saved = shapebias.evaluate(nn.Identity(), stimuli=shapes, size=8).save("saved")
    found = shapebias.evaluate(saved / "embeddings.npz", stimuli=shapes, size=16)
    assert found["protocol"]["size"] == 8 and found["baselines"]["pixels"]["knn"] == pixels["knn"]


def test_compare_ranks_by_the_score_that_does_not_leak(reference):
    stimuli = reference("cue-conflict-64.zip")
    pixels = shapebias.evaluate("pixels", stimuli=stimuli, size=16, baselines=False)
    cues, rng = pixels.stimuli.cues, np.random.default_rng(0)
    honest = np.c_[np.eye(16)[cues.shapes], 0.6 * np.eye(16)[cues.textures]] + rng.normal(0, 0.35, (len(cues), 32))
    sources = np.c_[4 * np.eye(160)[cues.shape_sources], np.eye(16)[cues.textures] * 0.1]
    np.savez("honest", embeddings=honest, names=cues.names)
    np.savez("leaky", embeddings=sources + rng.normal(0, 0.01, sources.shape), names=cues.names)
    plain = [shapebias.evaluate(f"{name}.npz")["knn"]["shape_bias"] for name in ("honest", "leaky")]
    assert plain[0] < plain[1] and shapebias.compare(["leaky.npz", "honest.npz"])["ranking"][0] == "honest.npz"
    pixels.save("saved")
    refuses("--k 3 can't apply", "shapebias", "compare", "saved", "saved", "--k", 3)


def random_states():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


def test_a_meter_leaves_a_training_loop_as_it_would_have_gone(shapes):
    def loop(meter):
        torch.manual_seed(0)
        model, logs = timm.create_model("test_resnet", drop_rate=0.5), []
        model.bn1.eval()
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            with torch.autocast("cpu"):
                logs.append(meter(model))
            model(torch.randn(4, 3, 32, 32)).square().mean().backward()
            optimiser.step()
        return model, [*logs, meter(model)], random_states()

    plain, _, states = loop(lambda model: {})
    model, logs, states_after = loop(shapebias.Meter(shapes, prefix="bias/"))
    assert is_unchanged(model, state_of(plain)) and states_after == states
    expected = shapebias.evaluate(model, stimuli=shapes)["knn_source_disjoint"]["shape_bias"]
    assert logs[-1]["bias/knn_source_disjoint.shape_bias"] == expected and logs[0] != logs[-1]
    assert {type(value) for value in logs[0].values()} == {float}


def test_a_meter_reads_its_stimuli_once_and_survives_a_diverged_model(few_stimuli, messages):
    meter, model = shapebias.Meter(few_stimuli), nn.Conv2d(3, 4, 3)
    first = meter(model)
    Path(few_stimuli).rename("gone")
    assert json.dumps(meter(model)) == json.dumps(first)
    model.weight.data.fill_(torch.nan)
    assert meter(model) == {} and "NaN" in messages[-1]
    with pytest.raises(ValueError, match="missing"):
        shapebias.Meter("missing")
