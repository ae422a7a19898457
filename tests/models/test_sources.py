"""Models of torchvision, transformers and open_clip, each against its library's plain use. All are tiny and local."""

import json
from pathlib import Path

import numpy as np
import open_clip
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision
import transformers
from hypothesis import given
from hypothesis import strategies as st
from open_clip.zero_shot_metadata import IMAGENET_CLASSNAMES, OPENAI_IMAGENET_TEMPLATES
from PIL import Image

import shapebias
from helpers import agree, inputs_of, refuses, succeeds
from shapebias.evaluation import deciders, zero_shot
from shapebias.measures.decision import categories
from shapebias.models.encoder import Features
from shapebias.models.products import fast_products
from shapebias.models.text import with_shared_prefixes

TINY_VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
TINY_RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_torchvision_weights_come_with_their_preprocessing_and_twin(few_stimuli, monkeypatch):
    model = torchvision.models.mobilenet_v3_small().eval()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: model.state_dict())
    found = shapebias.evaluate("torchvision:mobilenet_v3_small", stimuli=few_stimuli)
    pooled = model.avgpool(model.features(inputs_of(found))).flatten(1)
    assert agree(found.embeddings, model.classifier[:-1](pooled)) and "untrained" in found["baselines"]
    assert found["protocol"]["weights"] == "mobilenet_v3_small/IMAGENET1K_V1" and "decision" in found.result
    refuses("resnet18", "shapebias", "eval", "torchvision:resnet81")
    refuses("IMAGENET1K_V2", "shapebias", "eval", "torchvision:resnet50/V2")


@pytest.mark.parametrize(
    ("kind", "settings", "embedding"),
    [
        ("Dinov2Model", TINY_VIT, lambda model, inputs: model(**inputs).pooler_output),
        ("ViTModel", TINY_VIT, lambda model, inputs: model(**inputs).last_hidden_state[:, 0]),
        ("ResNetForImageClassification", TINY_RESNET, lambda model, inputs: model.resnet(**inputs).pooler_output),
    ],
)
def test_a_transformers_folder_gives_the_librarys_embeddings(few_stimuli, kind, settings, embedding):
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**settings, id2label=dict(enumerate(["dog", "car", "oven", "cat"])))).eval()
    processor = transformers.ViTImageProcessor(size=32, image_mean=[0.1, 0.2, 0.3], image_std=[0.5, 0.6, 0.7])
    model.save_pretrained("net")
    processor.save_pretrained("net")
    found = shapebias.evaluate("hf:net", stimuli=few_stimuli)
    inputs = processor([Image.open(f"few/{name}.png") for name in found.stimuli.cues.names], return_tensors="pt")
    assert agree(found.embeddings, embedding(model, inputs).flatten(1)) and "untrained" in found["baselines"]
    if "Classification" in kind.__name__:
        expected = [model.config.id2label[index] for index in model(**inputs).logits.argmax(1).tolist()]
        assert [row["decision"] for row in found.per_image()] == expected


def test_a_transformers_model_that_takes_no_images_is_refused():
    transformers.BertModel(transformers.BertConfig(**TINY_VIT, vocab_size=9)).save_pretrained("words")
    refuses("not an image encoder", "shapebias", "eval", "hf:words")


@pytest.fixture
def clip():
    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 16, "head_width": 8, "layers": 1},
        "text_cfg": {"width": 16, "heads": 2, "layers": 2, "context_length": 24},
    }
    model = open_clip.CLIP(**config).eval()
    Path("clip").mkdir()
    Path("clip/open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    safetensors.torch.save_file(model.state_dict(), "clip/open_clip_model.safetensors")
    return model


@torch.no_grad()
def plain_logits(model, images, names, templates):
    tokenizer = open_clip.SimpleTokenizer(context_length=model.context_length)
    classifier = open_clip.build_zero_shot_classifier(model, tokenizer, names, templates)
    return 100 * F.normalize(model.encode_image(images)) @ classifier


def test_zero_shot_decisions_are_those_of_all_imagenet_classes(few_stimuli, clip, monkeypatch):
    templates, table = OPENAI_IMAGENET_TEMPLATES[:3], categories()
    monkeypatch.setattr(zero_shot, "usual_templates", lambda: [template("{}") for template in templates])
    found = shapebias.evaluate("open_clip:clip", stimuli=few_stimuli)
    plain = plain_logits(clip, inputs_of(found), IMAGENET_CLASSNAMES, templates)
    expected = [max(table, key=lambda name: row[table[name]["imagenet"]].mean()) for row in plain.softmax(1)]
    assert [row["decision"] for row in found.per_image()] == expected
    members = [table[name]["imagenet"] for name in sorted(table)]
    encoder = shapebias.load_encoder("open_clip:clip")
    logits = deciders.zero_shot(encoder, sorted(table), None, "cpu").logits(Features(None, found.embeddings))
    assert agree(logits, plain[:, np.concatenate(members)])
    assert agree(found.embeddings, clip.encode_image(inputs_of(found))) and "untrained" in found["baselines"]
    assert found["protocol"]["mean"] == pytest.approx(open_clip.OPENAI_DATASET_MEAN)
    monkeypatch.setattr(zero_shot, "_computed", None)
    assert shapebias.evaluate("open_clip:clip", stimuli=few_stimuli)["decision"] == found["decision"]


def test_prompts_by_name_and_from_a_file(few_stimuli, clip):
    Path("mine.txt").write_text("\ufeffa {} {x}.\r\n\r\nthe big {}\r\n")
    names, mine = sorted(categories()), [lambda name: f"a {name} {{x}}.", lambda name: f"the big {name}"]
    for prompts, templates in (("names", OPENAI_IMAGENET_TEMPLATES), ("mine.txt", mine)):
        found = shapebias.evaluate("open_clip:clip", stimuli=few_stimuli, prompts=prompts, baselines=False)
        expected = plain_logits(clip, inputs_of(found), names, templates).argmax(1)
        assert [row["decision"] for row in found.per_image()] == [names[index] for index in expected]
    assert "decision" not in succeeds("shapebias", "eval", "open_clip:clip", "--stimuli", "few", "--prompts", "none")
    Path("mine.txt").write_text("a photo")
    refuses("has no {}", "shapebias", "eval", "open_clip:clip", "--stimuli", "few", "--prompts", "mine.txt")
    refuses("reads no text", "shapebias", "eval", "pixels", "--stimuli", "few", "--prompts", "names")


def test_other_weights_get_other_prompts(clip):
    def vectors():
        return zero_shot.class_vectors(shapebias.load_encoder("open_clip:clip"), ["cat"], ["a {}"], "cpu")

    first = vectors()
    clip.text_projection.data *= -1
    safetensors.torch.save_file(clip.state_dict(), "clip/open_clip_model.safetensors")
    assert vectors() == pytest.approx(-first, abs=1e-6)


def test_openais_weights_need_their_own_activation():
    refuses("ViT-B-32-quickgelu/openai", "shapebias", "eval", "open_clip:ViT-B-32/openai")


@given(st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=40).map(tuple), min_size=1, max_size=30))
def test_each_packed_prompt_sees_its_own_tokens_and_no_others(prompts):
    def embed(tokens, places, mask, ends):
        return (mask.exp() @ (F.one_hot(places, 40) * tokens[:, None]).float())[ends]

    expected = [np.pad(prompt, (0, 40 - len(prompt))) for prompt in prompts]
    assert np.array_equal(with_shared_prefixes(embed, prompts, torch.device("cpu")), expected)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("mask", [None, torch.full((5, 5), -torch.inf).triu(1), torch.ones(5, 5).triu(1).bool()])
@torch.no_grad()
def test_fast_products_give_torchs_attention(batch_first, mask):
    layer, tokens = torch.nn.MultiheadAttention(8, 2, batch_first=batch_first).eval(), torch.randn(5, 5, 8)
    for values in layer.parameters():
        values.normal_()
    for others in (tokens, tokens.flip(0)):
        expected = layer(tokens, others, others, need_weights=False, attn_mask=mask)[0]
        with fast_products(torch.device("cpu")):
            assert agree(layer(tokens, others, others, need_weights=False, attn_mask=mask)[0].numpy(), expected)


def test_a_clip_of_transformers_decides_as_the_library_does(few_stimuli):
    letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz" for end in ("", "</w>")]
    vocabulary = {token: place for place, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocabulary, [])
    words = TINY_VIT | {"vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=words, vision_config=TINY_VIT)).eval()
    for part in (model, tokenizer, transformers.CLIPImageProcessor(size=32, crop_size=32)):
        part.save_pretrained("net")
    Path("one.txt").write_text("a {}")
    found, names = shapebias.evaluate("hf:net", stimuli=few_stimuli, prompts="one.txt"), sorted(categories())
    tokens = tokenizer([f"a {name}" for name in names], padding=True, return_tensors="pt")
    expected = model(**tokens, pixel_values=inputs_of(found))
    vectors = zero_shot.class_vectors(shapebias.load_encoder("hf:net"), names, ["a {}"], "cpu")
    assert agree(vectors, expected.text_embeds)
    assert [row["decision"] for row in found.per_image()] == [names[i] for i in expected.logits_per_image.argmax(1)]


def test_a_fine_tuned_clip_loads_from_its_checkpoint(few_stimuli, clip):
    for values in clip.parameters():
        values.data += 0.1 * torch.randn_like(values)
    torch.save({"state_dict": {f"module.{name}": values for name, values in clip.state_dict().items()}}, "tuned.pt")
    found = shapebias.evaluate("open_clip:clip", checkpoint="tuned.pt", stimuli=few_stimuli, prompts="names")
    names = sorted(categories())
    expected = plain_logits(clip, inputs_of(found), names, OPENAI_IMAGENET_TEMPLATES).argmax(1)
    assert agree(found.embeddings, clip.encode_image(inputs_of(found)))
    assert [row["decision"] for row in found.per_image()] == [names[index] for index in expected]
