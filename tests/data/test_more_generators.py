from pathlib import Path

import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from PIL import Image, ImageDraw
from scipy.stats import ks_2samp

import synthgen
from benchmarks import plain
from synthgen.generators import atoms, dead_leaves, spectrum
from synthgen.generators.fractals import coloured, orbits, search
from synthgen.generators.recipes import blended
from synthgen.kernels.draws import random_words
from synthgen.tools import statistics


def test_leaves_cover_what_a_plain_painter_covers():
    side, draws = 48, np.random.default_rng(0).random((300, 8))
    radii, centres = dead_leaves.radius_quantiles(), np.indices((side, side))[::-1].reshape(2, -1).T + 0.5
    expected = np.full(side * side, -1)
    for leaf, (x, y, size, kind, *turns) in reversed(list(enumerate(draws))):
        radius, kind, offsets = radii[int(size * len(radii))] * side, int(kind * 6), centres - [x * side, y * side]
        square, half = np.array([1, 3, 5, 7]) / 8, turns[0] / 4
        corners = [
            square,
            square,
            square + turns[0],
            [half, 0.5 - half, 0.5 + half, -half],
            sorted(turns[:3]),
            sorted(turns),
        ]
        angles = 2 * np.pi * np.array(corners[kind])
        inside = Polygon(radius * np.c_[np.cos(angles), np.sin(angles)]).contains_points(offsets)
        expected[inside if kind else np.hypot(*offsets.T) < radius] = leaf
    owners = np.full((side, side), -1, np.int16)
    dead_leaves.drop_leaves(draws, 0, dead_leaves.SHAPES["mixed"], radii, owners, np.tile([0, side], (side, 1)))
    assert np.array_equal(owners.ravel(), expected)


def test_leaf_radii_have_the_published_density():
    rng = np.random.default_rng(0)
    radii = rng.uniform(0.03, 1, 400_000)
    accepted = radii[rng.random(len(radii)) < (radii**-3 - 1) * 0.03**3]
    assert ks_2samp(dead_leaves.radius_quantiles(), accepted).pvalue > 0.01


def test_histogram_matching_is_that_of_sorting():
    rng = np.random.default_rng(0)
    values, quantiles = rng.normal(size=16384).astype(np.float32), np.sort(rng.random(1025) ** 3).astype(np.float32)
    expected = np.interp(values.argsort().argsort() / len(values), np.linspace(0, 1, 1025), quantiles)
    spectrum.match_histogram(values, quantiles, values.min(), values.max())
    assert np.abs(values - expected).mean() < 0.002


def test_spectrum_images_have_the_slopes_that_were_drawn():
    images = synthgen.Spectrum(size=128, colour=False).render(0, 40)["images"]
    drawn = np.array([synthgen.Spectrum().random_stream(index).uniform(0.5, 3.5) for index in range(40)])
    shallow = drawn < 2  # steeper spectra sink below the rounding to 8 bits
    assert statistics.per_image(images)["spectrum_slope"][shallow] == pytest.approx(-2 * drawn[shallow], abs=0.25)


def test_atoms_are_the_lines_that_pillow_draws():
    rng = np.random.default_rng(3)
    atom, noise = atoms.draw_atom(rng)._replace(rings=30), atoms.perlin_quantiles()
    words, greys = rng.integers(2**16, size=(30, *atom.start.shape), dtype=np.uint16), rng.integers(1, 256, 30)
    centre, page = np.array([[40], [300]], np.float32), Image.new("L", (512, 512))
    points = atom.start + centre
    for ring_words, grey in zip(words, greys.tolist(), strict=True):
        points = points + atom.directions * (atom.growth - atom.roughness * noise[ring_words >> 4])
        ImageDraw.Draw(page).polygon(points.T.ravel().tolist(), outline=grey)
    canvas = np.zeros((512, 512), np.uint8)
    atoms.draw_rings(atom, centre, greys, words, noise, canvas)
    assert (canvas != np.asarray(page)).sum() < 0.15 * np.count_nonzero(page)  # lines break ties differently
    assert canvas.mean() == pytest.approx(np.mean(page), rel=0.02)


def test_a_union_has_its_parts_in_proportion():
    Path("recipe.toml").write_text('[[parts]]\ngenerator = "atoms"\nweight = 3\n[[parts]]\ngenerator = "dead-leaves"\n')
    dataset = synthgen.generate(synthgen.Mix(recipe="recipe.toml", n=40, size=16), "out")
    is_grey = (np.ptp(dataset.images(), axis=3) == 0).all((1, 2))
    assert is_grey.sum() == 30 and np.array_equal(is_grey, dataset.column("part") == 0)
    Path("recipe.toml").write_text('[[parts]]\ngenerator = "atoms"\n')
    with pytest.raises(synthgen.InputError, match="another dataset"):
        synthgen.generate(synthgen.Mix(recipe="recipe.toml", n=40, size=16), "out")


def test_blend_weights_are_dirichlet():
    channels = iter(np.eye(3, dtype=np.uint8) * 255)
    weights = (
        blended(lambda: np.tile(next(channels), (4000, 1, 1, 1)), 3, np.random.default_rng(0)).reshape(-1, 3) / 255
    )
    assert weights.sum(1) == pytest.approx(1, abs=0.01)
    assert weights.var(0) == pytest.approx(2 / 36, rel=0.1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[part]]\ngenerator = "atoms"', "did you mean 'parts'"),
        ('[[parts]]\ngenerator = "atom"', "did you mean 'atoms'"),
        ('[[parts]]\ngenerator = "import"\nsource = "photos"', "synthetic"),
        ('[[parts]]\ngenerator = "mix"', "can't be a part"),
        ('[[parts]]\ngenerator = "atoms"\nweight = -1', "weight"),
    ],
)
def test_bad_recipes(text, cause):
    Path("recipe.toml").write_text(text)
    with pytest.raises(synthgen.InputError, match=cause):
        synthgen.generate(synthgen.Mix(recipe="recipe.toml"), "out")


def test_statistics_of_images_whose_statistics_are_known():
    class Known(synthgen.Generator):
        name = "known"

        def render(self, start, stop):
            rng, radius = (
                np.random.default_rng(0),
                np.hypot(*np.meshgrid(*[np.fft.fftfreq(64)] * 2)) + (np.arange(4096) == 0).reshape(64, 64),
            )
            fields = np.fft.ifft2(np.fft.fft2(rng.normal(size=(100, 64, 64))) / radius).real
            images = (128 + 30 * fields / fields.std((1, 2), keepdims=True)).clip(0, 255).astype(np.uint8)
            images[:10], images[80:] = 7, images[60:80]
            return {"images": images[start:stop, ..., None].repeat(3, 3)}

    found = synthgen.stats(synthgen.generate(Known(n=100), "out"))
    assert found["spectrum_slope"] == pytest.approx(-2, abs=0.1) and found["gradient_kurtosis"] == pytest.approx(
        3, abs=0.1
    )
    assert (found["blank_share"], found["duplicate_share"], found["colourfulness"]) == pytest.approx(
        (0.1, 0.2, 0), abs=1e-6
    )
    assert found["deviation"] == pytest.approx(30 / 255, rel=0.02)


@pytest.mark.parametrize("side", [9, 16, 32, 64, 128, 224])
def test_amplitudes_are_imposed_as_numpy_does(side):
    rng = np.random.default_rng(side)
    fields = rng.random((3, 2, side, side), np.float32)
    amplitudes = np.stack([spectrum.draw_amplitudes(rng, side) for _ in range(2)])
    expected = plain.with_amplitudes(fields, amplitudes) * side**2
    spectrum.impose_amplitudes(fields, amplitudes)
    assert np.abs(fields - expected).max() < 1e-3 * expected.std()


@pytest.mark.parametrize("seed", range(20))
def test_an_orbit_in_stretches_is_the_whole_orbit(seed):
    rng = np.random.default_rng(seed)
    system = coloured.draw_system(rng)
    picks = orbits.pick_maps(system[:, 6].copy(), random_words(rng, coloured.POINTS + coloured.SETTLING_STEPS))
    expected = np.array(search.orbit(system, picks))[:, coloured.SETTLING_STEPS :]
    found = np.reshape(coloured.settled_orbit(system, picks), (2, -1, coloured.STRETCHES)).swapaxes(1, 2).reshape(2, -1)
    assert np.abs(found - expected).max() < 1e-4 * np.ptp(expected)
