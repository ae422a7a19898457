import csv
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

import shapebias
from benchmarks.simulation import simulated
from helpers import STIMULUS_NAMES, noise_image, refuses, succeeds, write_tree
from shapebias.data.images import SizedImages
from shapebias.models.build import Architecture
from shapebias.models.cpu import inference_copy, use_fast_convolutions


def counts(score):
    return pytest.approx([score["shape_correct"], score["texture_correct"]], abs=3)


def test_the_known_answers_for_pixels(reference):
    result = json.loads(
        succeeds("shapebias", "eval", "pixels", "--stimuli", reference("cue-conflict-64.zip"), "--json")
    )
    assert counts(result["knn"]) == [1121, 94] and counts(result["knn_source_disjoint"]) == [367, 75]
    assert (result["knn"]["n"], result["knn"]["both_correct"], result["protocol"]["standard"]) == (1200, 50, True)
    assert result["knn"]["same_shape_source"] == pytest.approx(0.76, abs=0.005)


def test_the_known_answers_for_a_pretrained_resnet18(reference):
    model, stimuli = shapebias.load_encoder("timm:resnet18.a1_in1k"), reference("cue-conflict-64.zip")
    found = shapebias.evaluate(model, stimuli=stimuli)
    assert counts(found["knn"]) == [551, 881] and counts(found["knn_source_disjoint"]) == [412, 338]
    assert found["knn"]["shape_bias_union"] == pytest.approx(0.498, abs=0.004) and counts(found["decision"]) == [
        255,
        140,
    ]
    assert 0.835 < found["baselines"]["untrained"]["knn"]["shape_bias"] < 0.855
    assert (found["protocol"]["size"], found["protocol"]["enlarged"]) == (64, False)
    assert counts(shapebias.evaluate(model, stimuli=stimuli, aggregate="sum", baselines=False)["decision"]) == [
        238,
        122,
    ]
    rows = list(csv.DictReader((found.save("saved") / "images.csv").open()))
    assert sum(row["decision"] == row["shape"] for row in rows) == found["decision"]["shape_correct"]
    assert sum(row["knn_texture_vote"] == row["texture"] for row in rows) == found["knn"]["texture_correct"]
    assert Path("saved/categories.png").exists() and Path("saved/neighbours.png").exists()
    assert shapebias.evaluate("saved/embeddings.npz")["knn"] == found["knn"]


def test_a_partial_folder_is_marked_non_standard(reference):
    with zipfile.ZipFile(reference("cue-conflict-64.zip")) as archive:
        archive.extractall("part", [name for name in archive.namelist() if Path(name).name.startswith(("cat", "dog"))])
    printed = succeeds("shapebias", "eval", "pixels", "--stimuli", "part")
    assert "Non-standard stimuli: expected 1,200, found 150" in printed


def test_offline_the_default_stimuli_are_never_replaced():
    refuses("synthgen fetch cue-conflict --from PATH", "shapebias", "eval", "pixels")


def test_a_mark_on_the_border_survives_and_each_model_gets_its_own_constants():
    marked = np.zeros((96, 192, 3), np.uint8)
    marked[:, :12] = 255
    write_tree(
        "wide",
        {name: noise_image(seed, 96) for seed, name in enumerate(STIMULUS_NAMES)}
        | {"bear1-cat1.png": Image.fromarray(marked)},
    )
    seen = []
    encoder = shapebias.Encoder(
        lambda x: seen.append(x) or x.flatten(1), size=32, mean=(0.5, 0.25, 0), std=(0.5, 0.25, 2)
    )
    shapebias.evaluate(encoder, stimuli="wide")
    assert seen[0][0, :, 5, 0].tolist() == [1, 3, 0.5] and seen[0][0, :, 5, 9].tolist() == [-1, -1, 0]
    succeeds("synthgen", "import", "wide", "--out", "cropped")
    refuses("was cropped", "shapebias", "eval", "pixels", "--stimuli", "cropped")
    vit = timm.create_model("test_vit")
    assert shapebias.load_encoder(vit).mean == vit.pretrained_cfg["mean"] != shapebias.load_encoder(nn.Flatten()).mean


@pytest.mark.parametrize(("classes", "decides"), [(0, False), (200, False), (1000, True)])
def test_only_an_imagenet_classifier_gets_a_decision(few_stimuli, classes, decides):
    result = shapebias.evaluate(timm.create_model("test_resnet", num_classes=classes), stimuli=few_stimuli).result
    assert (
        ("decision" in result) == decides
        and result["knn"]["n"] == 12
        and set(result["baselines"]) == {"random", "pixels", "untrained"}
    )


def test_enlarged_stimuli_are_said_to_be(few_stimuli):
    assert "enlarged" in succeeds("shapebias", "eval", "pixels", "--stimuli", few_stimuli, "--size", 48)
    assert "enlarged" not in succeeds("shapebias", "eval", "pixels", "--stimuli", few_stimuli)


def test_a_layer_is_chosen_by_name_and_a_probe_leaves_the_model_alone(shapes):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.Conv2d(8, 6, 3)).train()
    before = {name: values.clone() for name, values in model.state_dict().items()}
    found = shapebias.evaluate(
        shapebias.Encoder(model, mean=(0, 0, 0), std=(1, 1, 1)), stimuli=shapes, downstream=shapes, layer="0"
    )
    images = torch.from_numpy(found.stimuli.images.read(slice(None))).permute(0, 3, 1, 2) / 255
    assert found.embeddings == pytest.approx(model[0](images).mean((2, 3)).detach().numpy(), abs=1e-5)
    assert model.training and all(torch.equal(values, before[name]) for name, values in model.state_dict().items())
    assert (found["probe"]["train_images"], found["probe"]["val_images"]) == (230, 26)
    with pytest.raises(ValueError, match="unknown layer"):
        shapebias.evaluate(model, stimuli=shapes, layer="conv")


def test_pixels_probe_tiny_imagenet_above_chance(reference):
    found = shapebias.evaluate("pixels", stimuli="none", downstream=reference("tiny-imagenet-subset.zip"), size=8)[
        "probe"
    ]
    assert found["val_images"] == 4000 and min(found["converged_top1"], found["knn_top1"]) > 3 / 200


def test_saved_embeddings_are_compared_in_pairs():
    for name, shape_signal in {"shapely": 0.8, "textural": 0.2, "twin": 0.2001}.items():
        embeddings, cues = simulated(np.random.default_rng(0), shape_signal, 0.5, 0.5)
        np.savez(name, embeddings=embeddings[::-1], names=cues.names[::-1])
    Path("textural.json").write_text(succeeds("shapebias", "eval", "textural.npz", "--json"))
    found = json.loads(succeeds("shapebias", "compare", "textural.json", "shapely.npz", "--json"))
    assert (
        found["ranking"] == ["shapely.npz", "textural.npz"]
        and found["survives"]
        and found["pairs"][0]["knn"]["interval"][0] > 0.2
    )
    twins = shapebias.compare(["twin.npz", "textural.json"])
    assert np.abs(twins["pairs"][0]["knn"]["interval"]).max() < 0.01 and not twins["survives"]
    assert "does not survive" in succeeds("shapebias", "compare", "twin.npz", "textural.json")
    refuses("k is", "shapebias", "compare", "textural.json", "shapely.npz", "--k", 3)
    Path("cut.json").write_text('{"model": "x"}')
    refuses("not whole", "shapebias", "compare", "textural.json", "cut.json")


def test_results_at_other_sizes_are_not_compared(shapes):
    with pytest.raises(ValueError, match="another protocol"):
        shapebias.compare([shapebias.evaluate("pixels", stimuli=shapes, size=size) for size in (16, 32)])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"embeddings": np.eye(12)}, "no array 'names'"),
        ({"embeddings": np.eye(11), "names": STIMULUS_NAMES}, "don't match"),
        ({"embeddings": np.eye(12), "names": np.array(STIMULUS_NAMES, object)}, "strings as `names`"),
        ({"embeddings": np.eye(12), "names": STIMULUS_NAMES[:1] * 12}, "12 times"),
    ],
)
def test_bad_embedding_files(arrays, cause):
    np.savez("bad", **arrays)
    refuses(cause, "shapebias", "eval", "bad.npz")


@pytest.mark.parametrize("size", [32, 72])
def test_fast_cpu_convolutions_give_the_plain_ones_outputs_and_gradients(size, either_convolution):
    plain, fast = (Architecture.named("resnet18").build().eval() for _ in range(2))
    use_fast_convolutions(fast)
    images = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    outputs = [model(images) for model in (plain, fast, inference_copy(plain, torch.device("cpu")))]
    assert all((output - outputs[0]).norm() < 1e-4 * outputs[0].norm() for output in outputs)
    (outputs[0].square().sum() + outputs[1].square().sum()).backward()
    for one, two in zip(plain.parameters(), fast.parameters(), strict=True):
        assert (one.grad - two.grad).norm() < 5e-3 * one.grad.norm()


@pytest.mark.parametrize("registers", [0, 4])
def test_attention_rows_are_the_explicit_softmax(shapes, registers):
    torch.manual_seed(0)
    model = timm.create_model("test_vit", img_size=32, patch_size=8, reg_tokens=registers).eval()
    attention, inputs = model.blocks[2].attn, []
    attention.qkv.weight.data *= 10  # so that the rows are far from uniform
    maps = shapebias.attend(model, shapes, layer=2, count=3)
    assert attention.fused_attn
    attention.register_forward_pre_hook(lambda _, values: inputs.append(values[0]))
    model((torch.from_numpy(maps.images).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5)
    queries, keys, _ = attention.qkv(inputs[0]).unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    expected = (queries @ keys.mT / queries.shape[-1] ** 0.5).softmax(-1)[:, :, 0].detach().numpy()
    assert maps.rows == pytest.approx(expected, abs=1e-5) and maps.rows.sum(2) == pytest.approx(1, abs=1e-5)
    assert np.array_equal(maps.heads.reshape(3, -1, 16), maps.rows[:, :, 1 + registers :]) and expected.std() > 0.01


def test_uniform_attention_gives_the_figure_its_share_of_the_area():
    page = np.full((32, 32, 3), 255, np.uint8)
    page[9:20, 9:15] = 0
    Image.fromarray(page).save("page.png")
    model = timm.create_model("test_vit", img_size=32, patch_size=8)
    model.blocks[-1].attn.qkv.weight.data.zero_()
    found = shapebias.attend(model, "page.png").summary()
    assert (found["entropy"], found["figure_attention"], found["figure_area"]) == pytest.approx((1, 2 / 16, 2 / 16))
    with pytest.raises(ValueError, match="not a ViT"):
        shapebias.attend(timm.create_model("test_resnet"), "page.png")


def test_no_image_is_dropped_or_reordered(shapes):
    images = np.arange(1100 * 3, dtype=np.int64).reshape(1100, 1, 1, 3).repeat(16, 1).repeat(16, 2).astype(np.uint8)
    encoder = shapebias.Encoder(nn.Identity(), mean=(0, 0, 0), std=(1 / 255,) * 3)
    assert encoder.encode(SizedImages(images, 16)).embeddings == pytest.approx(images[:, 0, 0], abs=1e-3)
