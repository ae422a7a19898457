"""Slow: the smallest model of every family in timm and torchvision, and published models with known answers."""

import contextlib
import importlib
import zipfile

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image

import shapebias
import synthgen
from helpers import agree, train
from shapebias.data.images import SizedImages

pytestmark = pytest.mark.families
TORCHVISION = torchvision.models.list_models(torchvision.models)
TORCHVISION_FAMILIES = sorted({torchvision.models.get_model_builder(name).__module__ for name in TORCHVISION})
TIMM_FAMILIES = [name for name in timm.list_modules() if timm.list_models(module=name)]
HUGE_INPUTS = ("qwen3_vit",)
MOST_CANDIDATES = 12
LIKELY_SMALL = ("test", "atto", "femto", "pico", "nano", "xxs", "xs", "tiny", "18", "small", "0", "base")


def weight_count(name):
    with contextlib.suppress(RuntimeError, NotImplementedError), torch.device("meta"):
        return sum(values.numel() for values in timm.create_model(name).parameters())
    return float("inf")


def smallest_of(family):
    names = sorted(timm.list_models(module=family), key=lambda name: [word not in name for word in LIKELY_SMALL])
    return min(names[:MOST_CANDIDATES], key=weight_count)


def unsettled(model):
    """Many start with residual branches and statistics that would hide a fault."""
    torch.manual_seed(0)
    for name, values in model.state_dict().items():
        if values.is_floating_point() and values.ndim == 1:
            values += 0.1 * (torch.rand_like(values) if name.endswith("var") else torch.randn_like(values))
    return model.eval()


def sample_for(encoder):
    images = synthgen.render_range(synthgen.DeadLeaves(n=3, size=encoder.size), 0, 3)["images"]
    mean, std = (torch.tensor(values)[:, None, None] for values in (encoder.mean, encoder.std))
    inputs = (torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255 - mean) / std
    return SizedImages(images, encoder.size), inputs


@contextlib.contextmanager
def or_refused():
    try:
        yield
    except synthgen.InputError as error:
        assert "\n" not in str(error)
        pytest.skip(f"refused: {error}")


def output_of(model, layer, inputs, *, its_input=False):
    seen = []

    def keep(_, given, output):
        seen.append((given[0] if its_input else output).clone())

    with layer.register_forward_hook(keep), torch.no_grad():
        logits = model(inputs)
    return seen[-1], logits


@pytest.mark.parametrize("family", TIMM_FAMILIES)
def test_a_timm_family_gives_the_plain_features(family):
    name = smallest_of(family)
    smaller = {"pretrained_cfg_overlay": {"input_size": (3, 256, 256)}} if family in HUGE_INPUTS else {}
    model = unsettled(timm.create_model(name, **smaller))
    with or_refused(), torch.no_grad():
        encoder = shapebias.load_encoder(model)
        images, inputs = sample_for(encoder)
        found, logits = encoder.encode(images, classify=True), model(inputs)
        expected = model.forward_head(model.forward_features(inputs), pre_logits=True)
        expected = expected.mean((2, 3)) if expected.ndim == 4 else expected
        assert agree(found.embeddings, expected, 1e-3) and agree(found.outputs, logits, 1e-3)


@pytest.mark.parametrize("family", TORCHVISION_FAMILIES)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_torchvision_family_gives_what_its_classifier_reads(family):
    names = [name for name in TORCHVISION if hasattr(importlib.import_module(family), name)]
    name = min(names, key=lambda name: torchvision.models.get_model_weights(name).DEFAULT.meta["num_params"])
    model = unsettled(torchvision.models.get_model(name))
    encoder = shapebias.load_encoder(model)
    images, inputs = sample_for(encoder)
    last = [part for part in model.modules() if isinstance(part, torch.nn.Linear | torch.nn.Conv2d)][-1]
    expected, logits = output_of(model, last, inputs, its_input=True)
    found = encoder.encode(images, classify=True)
    assert agree(found.embeddings, expected.mean((2, 3)) if expected.ndim == 4 else expected, 1e-3)
    assert agree(found.outputs, logits, 1e-3)
    if not name.startswith("regnet"):  # its constructor reads tensors, so a bare module has no twin
        assert type(encoder.untrained()) is type(model)


def maps(output):
    return output.mean((2, 3))


def maps_with_channels_last(output):
    return output.mean((1, 2))


def class_token(output):
    return output[:, 0]


def tokens(output):
    return output.mean(1)


@pytest.mark.parametrize(
    ("name", "layer", "pooled"),
    [
        ("resnet18", "layer2", maps),
        ("resnet18", "layer1.0.conv1", maps),
        ("convnext_atto", "stages.1", maps),
        ("convnext_tiny", "stages.0.blocks.0.mlp", maps_with_channels_last),
        ("swin_tiny_patch4_window7_224", "layers.1", maps_with_channels_last),
        ("mambaout_femto", "stages.1", maps_with_channels_last),
        ("maxvit_pico_rw_256", "stages.0", maps),
        ("vit_tiny_patch16_224", "blocks.5", class_token),
        ("vit_tiny_patch16_224", "patch_embed", tokens),
        ("deit_tiny_distilled_patch16_224", "blocks.5", class_token),
        ("vit_small_patch14_reg4_dinov2", "blocks.1", class_token),
        ("cait_xxs24_224", "blocks.3", tokens),
        ("xcit_nano_12_p16_224", "blocks.3", tokens),
        ("mixer_s32_224", "blocks.3", tokens),
        ("levit_128s", "stages.1", tokens),
        ("hiera_tiny_224", "blocks.2", tokens),
        ("pvt_v2_b0", "stages.1", maps),
    ],
)
def test_a_layer_gives_one_value_a_channel(name, layer, pooled):
    model = unsettled(timm.create_model(name))
    with or_refused():
        encoder = shapebias.load_encoder(model, layer=layer)
        images, inputs = sample_for(encoder)
        found = encoder.encode(images).embeddings
    assert agree(found, pooled(output_of(model, model.get_submodule(layer), inputs)[0]), 1e-3)


SAMPLE = [
    "vit_tiny_patch16_224",
    "deit_tiny_distilled_patch16_224",
    "deit3_small_patch16_224",
    "eva02_tiny_patch14_224",
    "beit_base_patch16_224",
    "cait_xxs24_224",
    "xcit_nano_12_p16_224",
    "convit_tiny",
    "crossvit_tiny_240",
    "pit_ti_distilled_224",
    "levit_128s",
    "efficientformerv2_s0",
    "swin_tiny_patch4_window7_224",
    "convnext_atto",
    "mobilenetv3_small_050",
]


@pytest.mark.parametrize("layer", [0, -1])
@pytest.mark.parametrize("name", SAMPLE)
def test_attention_rows_give_the_class_tokens_output(name, layer):
    """The rows, times the values that the model's own weights give, are what its projection receives."""
    model = unsettled(timm.create_model(name))
    with or_refused():
        found = shapebias.attend(model, "navon", layer=layer, count=2)
    attention, config = model.blocks[layer].attn, model.pretrained_cfg
    inputs = (torch.from_numpy(found.images) / 255 - torch.tensor(config["mean"])) / torch.tensor(config["std"])
    given, mixed = (
        output_of(model, part, inputs.permute(0, 3, 1, 2), its_input=True)[0] for part in (attention, attention.proj)
    )
    bias = getattr(attention, "v_bias", None)
    values = attention.qkv(given).chunk(3, -1)[2] + (0 if bias is None else bias)
    ours = torch.einsum("nht,nthd->nhd", torch.from_numpy(found.rows), values.unflatten(2, (attention.num_heads, -1)))
    assert agree(ours.flatten(1).detach().numpy(), mixed[:, 0], 1e-3)
    assert (found.grid, found.grid) == model.patch_embed.grid_size


@pytest.mark.parametrize("name", SAMPLE)
def test_freezing_trains_the_classifier_alone(name):
    size = timm.get_pretrained_cfg(name).input_size[-1]
    data = synthgen.generate(synthgen.Silhouettes(n=20, size=size), "data").folder
    settings = {"model": f"timm:{name}", "objective": "supervised", "size": size, "batch_size": 4, "images": 4}
    with or_refused():
        before = train(data, "start", **settings, epochs=0).encoder().model.state_dict()
        model = train(data, "run", **settings, init="start", freeze=True, lr=0.01).encoder().model
    changed = [key for key, values in model.state_dict().items() if not torch.equal(before[key], values)]
    assert changed and all(key.startswith(("head", "classifier")) for key in changed)


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_published_transformers_give_the_librarys_embeddings(name):
    encoder = shapebias.load_encoder(f"hf:{name}")
    images, processor = sample_for(encoder)[0], transformers.AutoImageProcessor.from_pretrained(name)
    pictures = list(map(Image.fromarray, images.read(slice(None))))
    inputs = processor(pictures, do_resize=False, do_center_crop=False, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output.flatten(1)
    assert encoder.size == 224 and agree(encoder.encode(images).embeddings, expected)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("timm:resnet50.tv_in1k", [[0.138, 0.036], [0.544, 0.428]]),
        ("open_clip:ViT-B-32-quickgelu/openai", [[0.781, 0.288], [0.688, 0.521]]),
    ],
)
def test_the_known_answers_on_the_outlines(reference, model, expected):
    """From model-vs-human's published decisions."""
    zipfile.ZipFile(reference("geirhos-outlines.zip")).extractall("copy")
    synthgen.fetch("edges", "edges", local_copy="copy")
    results = shapebias.evaluate_all([model], stimuli="edges,filled-silhouettes")
    found = [[result["people"][key] for key in ("accuracy", "error_consistency")] for result in results]
    assert (np.abs(np.subtract(found, expected)) <= [2 / 160, 0.005]).all()
