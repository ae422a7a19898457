import json
import logging
import os

# Test processes run side by side, and OpenMP's spinning threads would fight over the cores.
os.environ["OMP_NUM_THREADS"] = "1"
# The hub's client overflows on a timeout of over 24 days, which is how some environments say "no limit".
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"

from pathlib import Path

import pytest
from hypothesis import settings

import synthgen
from helpers import STIMULUS_NAMES, noise_image, write_tree

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    if config.option.markexpr != "gpu":  # the other tests compare bit for bit, which only a CPU allows
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(params=[False, True], ids=["direct", "winograd"])
def either_convolution(request, monkeypatch):
    """Whichever this processor would choose."""
    monkeypatch.setattr("synthgen.kernels.winograd.pays", lambda: request.param)


@pytest.fixture
def registries():
    """What a test registers is forgotten after it."""
    from shapebias.measures.table import MEASURES
    from shapebias.models.sources import SOURCES
    from shapebias.training.objectives.registry import OBJECTIVES
    from synthgen.registry import GENERATORS

    before = [(registry, dict(registry)) for registry in (GENERATORS, MEASURES, OBJECTIVES, SOURCES)]
    yield
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


@pytest.fixture
def messages(monkeypatch):
    """What the product logs, as a growing list."""
    found = []

    def note(record):
        found.append(record.getMessage())
        return True

    log = logging.getLogger("shapebias")
    log.setLevel(logging.INFO)
    monkeypatch.setattr(log, "filters", [note])
    return found


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """A cache of our own, and a catalogue in which no entry has an address that could be contacted."""
    from synthgen.importing.catalogue import catalogue
    from synthgen.support.files import digest_of

    folder = tmp_path_factory.mktemp("home")
    lines = []
    for name, entry in catalogue().items():
        values = entry.to_dict() | {"url": f"offline:{digest_of(entry.url)[:8]}"}
        lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in values.items() if value)]
    (folder / "catalogue.toml").write_text("\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHAPEBIAS_CACHE", str(folder / "cache"))
        patch.setenv("SHAPEBIAS_CATALOGUE", str(folder / "catalogue.toml"))
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def reference():
    """The path of a file of real or reference data."""
    if "SHAPEBIAS_TEST_DATA" not in os.environ:
        pytest.skip("SHAPEBIAS_TEST_DATA is not set")

    def path_of(name):
        path = Path(os.environ["SHAPEBIAS_TEST_DATA"], name)
        assert path.exists(), f"{path} is missing"
        return path

    return path_of


@pytest.fixture
def few_stimuli():
    """12 images of noise, named as cue-conflict stimuli are."""
    return str(write_tree("few", {name: noise_image(seed, 32) for seed, name in enumerate(STIMULUS_NAMES)}))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """256 images of 32 px with both labels."""
    return synthgen.generate(
        synthgen.Silhouettes(n=256, size=32), tmp_path_factory.mktemp("shapes"), shard_size=100
    ).folder


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    """96 unlabelled images of 32 px."""
    return synthgen.generate(
        synthgen.DeadLeaves(n=96, size=32), tmp_path_factory.mktemp("leaves"), shard_size=40
    ).folder
