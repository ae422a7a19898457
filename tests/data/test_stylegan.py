import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import synthgen
from helpers import refuses
from synthgen.generators.stylegan import architecture, shortcut, trained, wavelet
from synthgen.generators.stylegan.dense import Synthesis
from synthgen.generators.stylegan.priors import WAVELET_PRIORS
from synthgen.kernels import upsampling

CPU = torch.device("cpu")


def assert_close(found, expected):
    assert np.abs(np.asarray(found) - expected).max() <= 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("prior", WAVELET_PRIORS)
def test_the_shortcut_gives_the_published_generators_output(prior, reference):
    case = np.load(reference(f"stylegan-{prior}-case.npz"))

    def stacked(pattern, count, *shape):
        return np.stack([case[pattern.format(k)].reshape(shape) for k in range(count)])[None].astype(np.float32)

    draws = shortcut.Draws(
        picks=np.arange(9 * 512, dtype=np.int32).reshape(1, 9, 512),
        styles=stacked("conv{}_styles", 9, 512),
        negative=(stacked("conv{}_amplitudes", 9, 512) < 0).astype(np.uint8),
        biases=stacked("conv{}_bias", 9, 512),
        noise=np.concatenate([case[f"conv{k}_noise"].ravel() for k in range(9)])[None].astype(np.float32),
        rgb_weights=np.ascontiguousarray(stacked("rgb{}_weight", 5, 3, 512).swapaxes(2, 3)),
        rgb_styles=stacked("rgb{}_styles", 5, 512),
    )
    bank = shortcut.lane_bank(stacked("conv{}_filters", 9, 512, 3, 3).reshape(-1, 3, 3))
    outputs = np.empty((1, 3, 64, 64), np.float32)
    shortcut.synthesise(case["const"].reshape(512, 16).astype(np.float32), bank, np.full(9, 512), draws, outputs)
    assert_close(outputs[0], case["output"].reshape(3, 64, 64))


@pytest.mark.parametrize("prior", WAVELET_PRIORS)
@pytest.mark.parametrize(("seed", "resolution"), [(0, 8), (1, 16)])
def test_the_shortcut_is_the_dense_network_with_rank_one_weights(prior, seed, resolution, either_convolution):
    rng = np.random.default_rng(seed)
    network = wavelet.WaveletNetwork.draw(rng, WAVELET_PRIORS[prior], resolution)
    draws, filters = network.draw_images(rng, 1), wavelet.filter_bank(network.prior.bank)
    outputs = np.empty((1, 3, resolution, resolution), np.float32)
    shortcut.synthesise(network.constant, shortcut.lane_bank(filters), np.full(len(network.sides), 512), draws, outputs)

    # With no affine weights, a layer's styles are its affine bias.
    arrays, noise_maps = {"b4.const": network.constant.reshape(512, 4, 4)}, draws.noise[0]
    for layer, side in enumerate(network.sides):
        name = f"b{side}.conv{1 - layer % 2}"
        amplitudes = rng.uniform(0.5, 2, 512) * np.where(draws.negative[0, layer], -1, 1)
        arrays[f"{name}.weight"] = amplitudes[:, None, None, None] * filters[draws.picks[0, layer]]
        arrays[f"{name}.bias"], arrays[f"{name}.affine.bias"] = draws.biases[0, layer], draws.styles[0, layer]
        arrays[f"{name}.noise_const"], noise_maps = noise_maps[: side**2].reshape(side, side), noise_maps[side**2 :]
        arrays[f"{name}.noise_strength"], arrays[f"{name}.affine.weight"] = 1, np.zeros((512, 1))
    for block, side in enumerate(network.sides[::2]):
        name = f"b{side}.torgb"
        arrays[f"{name}.weight"], arrays[f"{name}.bias"] = draws.rgb_weights[0, block].T[..., None, None], np.zeros(3)
        arrays[f"{name}.affine.bias"] = draws.rgb_styles[0, block] * 512**0.5
        arrays[f"{name}.affine.weight"] = np.zeros((512, 1))
    dense = Synthesis({name: torch.tensor(values).float() for name, values in arrays.items()}, CPU, torch.float32)
    assert_close(outputs, dense(torch.zeros(1, dense.latent_count, 1)).numpy())


def test_the_dense_network_gives_the_published_generators_output(reference):
    case = np.load(reference("stylegan-random-case.npz"))
    weights = {name.removeprefix("synthesis."): torch.from_numpy(case[name]) for name in case}
    assert_close(Synthesis(weights, CPU, torch.float32)(weights["ws"]), case["output"])


@pytest.mark.parametrize("shape", [(1, 3, 4, 4), (2, 16, 12, 8), (3, 5, 4, 20)])
def test_upsampling_by_polynomials_is_the_transposed_convolution(shape):
    seeded = torch.Generator().manual_seed(sum(shape))
    x, weight = torch.randn(shape, generator=seeded), torch.randn(shape[1], 7, 3, 3, generator=seeded)
    expected = torch.nn.functional.conv_transpose2d(x.double(), weight.double(), stride=2)
    assert_close(upsampling.convolve(x, upsampling.transform_weight(weight)).numpy(), expected.numpy())


def test_the_fast_convolutions_leave_the_random_prior_as_it_is(monkeypatch):
    images = []
    for pays in (True, False):
        monkeypatch.setattr("synthgen.kernels.winograd.pays", lambda pays=pays: pays)
        monkeypatch.setattr("synthgen.generators.stylegan.dense.SMALLEST_UPSAMPLED_SIDE", 8)
        prior = synthgen.StyleGAN(prior="random", size=16, n=4, device="cpu", precision="float32")
        images.append(prior.render(0, 4)["images"].astype(int))
    assert np.abs(images[0] - images[1]).max() <= 1 and (images[0] != images[1]).mean() < 0.01


def test_bfloat16_stays_within_one_grey_level():
    exact, reduced = (
        synthgen.StyleGAN(prior="random", size=8, n=4, device="cpu", precision=precision).render(0, 4)["images"]
        for precision in ("float32", "bfloat16")
    )
    assert np.abs(exact.astype(int) - reduced).mean() < 1


def test_the_filter_banks_are_the_published_ones(reference):
    published = json.loads(reference("wavelet-banks.json").read_text())
    for name in ("signed", "smooth"):
        assert wavelet.filter_bank(name) == pytest.approx(np.reshape(published[name], (40, 3, 3)), abs=1e-6)


@pytest.mark.parametrize(
    ("prior", "bank", "biases", "fewest_filters"),
    [("high-freq", "signed", (0, 0), 38), ("sparse", "signed", (0, 0.2), 38), ("oriented", "smooth", (-0.2, 0.2), 5)],
)
def test_each_prior_draws_what_its_authors_program_draws(prior, bank, biases, fewest_filters):
    rng = np.random.default_rng(0)
    network = wavelet.WaveletNetwork.draw(rng, WAVELET_PRIORS[prior], 32)
    draws = network.draw_images(rng, 150)
    assert network.prior.bank == bank
    assert (draws.biases.min(), draws.biases.max()) == pytest.approx(biases, abs=1e-3)
    assert draws.negative.mean() == pytest.approx(0.5, abs=0.01) and draws.rgb_weights.std() == pytest.approx(
        1, abs=0.01
    )
    distinct = [len(set(picks)) for picks in draws.picks.reshape(-1, 512)]
    assert fewest_filters <= min(distinct) <= fewest_filters + 2 and max(distinct) == 40
    before_last, last = draws.noise[:, -2048:-1024], draws.noise[:, -1024:]
    agreement = np.median([np.corrcoef(one, two)[0, 1] for one, two in zip(before_last, last, strict=True)])
    if prior == "oriented":
        assert agreement > 0.999  # one map serves all layers
    else:
        kurtosis = np.median((last**4).mean(1) / (last**2).mean(1) ** 2)
        assert abs(agreement) < 0.1 and 0.28 < last.std(1).max() <= 0.3 and (kurtosis > 4) == (prior == "sparse")


@pytest.mark.parametrize("prior", WAVELET_PRIORS)
def test_image_statistics_match_the_published_generators(prior, reference):
    images = synthgen.render_range(synthgen.StyleGAN(prior=prior, n=1200), 0, 1200)["images"] / np.float32(255)
    steps = np.diff(images.mean(3), axis=2) ** 2
    found = {
        "mean": images.mean((1, 2, 3)),
        "deviation": images.std((1, 2)).mean(1),
        "gradient_kurtosis": (steps**2).mean((1, 2)) / (steps.mean((1, 2)) + 1e-12) ** 2,
    }
    percentiles = json.loads(reference("reference-stats.json").read_text())[prior]
    for name, values in found.items():
        assert np.abs(np.searchsorted(np.sort(values), percentiles[name]) / 1200 - np.arange(1, 100) / 100).max() < 0.1


def test_a_constant_channel_gets_its_mean_colour():
    colours = np.array([[[0.2, 0.4, 0.6], [0.2, 0.2, 0.2]]], np.float32)
    assert (architecture.colourise(np.ones((1, 3, 4, 4), np.float32), colours) == [51, 102, 153]).all()


def test_a_trained_generator_gives_the_published_output_without_running_its_code(reference):
    case, generator = (
        np.load(reference("stylegan-trained-case.npz")),
        trained.load_generator(str(reference("stylegan-trained-case.pkl"))),
    )
    network = generator.synthesis(CPU, torch.float32)
    assert_close(
        network(generator.map(torch.from_numpy(case["z"]))[:, None].expand(-1, network.latent_count, -1)),
        case["output"],
    )
    source = synthgen.StyleGAN(network=str(reference("stylegan-trained-case.pkl")), n=5, size=16)
    assert len(np.unique(synthgen.generate(source, "out").images(), axis=0)) == 5


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"G_ema": MakesAFolder()}), "allow-list"),
        (b"\x80\x03cdnnlib.tflib.network\nNetwork\nq\x00.", "TensorFlow"),
        (pickle.dumps({"G_ema": [1] * 99})[:-9], "not a whole"),
        (pickle.dumps([1]), "G_ema"),
    ],
)
def test_other_pickles_are_refused(content, cause):
    Path("network.pkl").write_bytes(content)
    refuses(cause, "synthgen", "stylegan", "--network", "network.pkl", "--n", 1)
    assert list(Path().iterdir()) == [Path("network.pkl")]


def test_missing_shaders_weights_are_never_replaced():
    refuses("shaders21k is not available", "synthgen", "stylegan", "--network", "shaders21k")
    assert not list(Path().iterdir())


@given(st.lists(st.tuples(st.floats(0, 0.9999), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_pickle_loads_or_is_a_clear_error(reference, changes):
    content = bytearray(reference("stylegan-trained-case.pkl").read_bytes())
    for place, value in changes:
        content[int(place**3 * len(content))] = value
    Path("network.pkl").write_bytes(content)
    try:
        assert trained.load_generator("network.pkl").resolution > 0
    except synthgen.InputError as error:
        assert "network.pkl" in str(error)


def test_forked_loader_workers_read_what_this_process_generated():
    script = """
import synthgen, torch
data = synthgen.generate(synthgen.StyleGAN(prior="random", n=8, size=16, device="cpu"), "out")
loader = torch.utils.data.DataLoader(data, 4, num_workers=2, multiprocessing_context="fork", timeout=60)
assert (torch.cat([images for images, _ in loader]).numpy() == data.images()).all()
"""
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | {"OMP_NUM_THREADS": "2"}).returncode == 0
