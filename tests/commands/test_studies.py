import csv
import json
import re
import subprocess
import time
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shapebias
import synthgen
from helpers import cli, command, refuses, succeeds
from shapebias.studies.manifest import expand
from shapebias.studies.study import distinct_cells

HOSTILE = '=<script>alert("$x_$")</script>'
MANIFEST = f"""
title = '{HOSTILE}'
[datasets]
'{HOSTILE}' = {{ generator = "dead-leaves", n = 48, size = 16 }}
shapes = {{ generator = "silhouettes", n = 64, size = 16 }}
[defaults]
model = "timm:test_resnet"
batch-size = 16
epochs = 2
stimuli = "shapes"
[experiments.main]
data = '{HOSTILE}'
seed = [0, 1, 2]
[experiments.again]
data = '{HOSTILE}'
augment = "baradad"
figure = "table"
"""


def results(folder):
    return {path.parent.name: path.read_bytes() for path in Path(folder).glob("runs/*/model.safetensors")}


def test_the_paper_has_66_distinct_runs_and_enough_seeds_for_a_verdict():
    study = shapebias.load_study("benarous", seeds=1)
    assert len({cell.run_key for cell in distinct_cells(study.chosen().values())}) == 66
    three_seeds = shapebias.load_study("benarous").chosen()
    assert len({cell.run_key for cell in distinct_cells(three_seeds.values())}) == 198
    assert "198 runs" in succeeds("shapebias", "study", "run", "benarous", "--dry-run") and not list(Path().iterdir())


def test_equal_steps_on_the_whole_data_is_no_run_of_its_own():
    control = f"[experiments.control]\ndata = '{HOSTILE}'\nequal_steps = true\nfraction = [0.5, 1.0]"
    Path("study.toml").write_text(MANIFEST + control)
    listed = succeeds("shapebias", "study", "run", "study.toml", "--dry-run")
    assert "5 runs" in listed and listed.count("equal_steps") == 1


def test_a_dry_run_says_once_what_all_runs_share():
    Path("study.toml").write_text(MANIFEST)
    listed = succeeds("shapebias", "study", "run", "study.toml", "--dry-run")
    assert (listed.count("batch_size=16"), listed.count("seed=2"), listed.count("seed=")) == (1, 1, 2)


@pytest.mark.parametrize("scale", ["paper", "small", "cpu", "smoke"])
@pytest.mark.parametrize("name", ["benarous", "texture", "generators"])
def test_the_packaged_manifests_are_valid(name, scale):
    assert shapebias.load_study(name, scale=scale).chosen()


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (
            "benarous",
            [
                "figure1.pdf",
                "figure2.png",
                "figure2-correlation.png",
                "figure3.csv",
                "figure3-source-disjoint.png",
                "claims.csv",
                "claims.tex",
                "figure1.table.md",
            ],
        ),
        ("texture", ["learnability.png", "base-to-novel.csv", "augmentation.csv", "linear.csv", "attention-1.pdf"]),
    ],
)
def test_each_paper_at_the_smoke_scale(name, files):
    succeeds("shapebias", "study", "run", name, "--scale", "smoke")
    report = Path(f"studies/{name}-smoke/report")
    page = (report / "index.html").read_text()
    assert all((report / file).stat().st_size for file in files) and "Stand-ins:" in page
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)"', page))
    assert page.count(">no verdict</b> at the smoke scale") == 12 * (name == "benarous")
    assert page.index("Findings") < page.index("<img")
    supervised, without_labels = ("figure1", "figure3") if name == "benarous" else ("fine-tuning", "attention")
    assert "classifier is random" in (report / f"{supervised}.table.md").read_text()
    assert "classifier is random" not in (report / f"{without_labels}.table.md").read_text()
    unfolded = re.sub("<details>.*?</details>", "", page.partition("<h2>Datasets")[0], flags=re.DOTALL)
    assert unfolded.count("<img") == (3 if name == "benarous" else 2)


def test_a_killed_study_has_the_results_of_one_left_alone_and_names_stay_text():
    Path("study.toml").write_text("\ufeff" + MANIFEST, newline="\r\n")
    process = subprocess.Popen(command("shapebias", "study", "run", "study.toml", "--out", "killed"))
    while len(results("killed")) < 2:
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    status = json.loads(succeeds("shapebias", "study", "status", "study.toml", "--out", "killed", "--json"))["runs"]
    assert (
        0 < status["done"] < 4
        and "of 3 runs finished"
        in Path(succeeds("shapebias", "study", "report", "study.toml", "--out", "killed").strip()).read_text()
    )
    succeeds("shapebias", "study", "run", "study.toml", "--out", "killed")
    succeeds("shapebias", "study", "run", "study.toml", "--out", "alone", "--device", "cpu,cpu", "--together", 2)
    assert results("killed") == results("alone") and len(results("alone")) == 3  # `again` is main's first run

    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(Path("alone/report/index.html").read_text())
    assert "img" in tags and "script" not in tags
    assert {row["data"] for row in csv.DictReader(Path("alone/report/main.csv").read_text().splitlines())} == {
        f"'{HOSTILE}"
    }


def test_a_failure_stops_nothing_else_and_shows_everywhere():
    broken = '[experiments.offline]\ndata = "tiny-imagenet"\n'
    broken += '[experiments.diverges]\ndata = "shapes"\nlr = 1e12\nweight_decay = 10\n'
    Path("study.toml").write_text(
        broken + MANIFEST.partition("\n[")[1] + MANIFEST.partition("\n[")[2].replace("[0, 1, 2]", "0")
    )
    ran, status = (cli("shapebias", "study", action, "study.toml") for action in ("run", "status"))
    page = Path("studies/study/report/index.html").read_text()
    assert ran.exit_code == status.exit_code == 1 and re.search(r"distinct runs +2 +0 +0 +2", status.stdout)
    assert all(
        cause in text for cause in ("tiny-imagenet is not available", "diverged") for text in (status.stdout, page)
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seed =", "seeds =", "[experiments.main], unknown key 'seeds': did you mean 'seed'?"),
        ("[defaults]", "[default]", "did you mean 'defaults'?"),
        ("n = 48", "nn = 48", "did you mean 'n'?"),
        ("epochs = 2", 'epochs = "2"', "epochs must be of type int"),
        ("epochs = 2", "epochs = ", "not valid UTF-8 TOML"),
        ("[0, 1, 2]", f"{list(range(200))}\nlr = {list(range(1, 200))}", "limit of 10,000"),
    ],
)
def test_a_wrong_manifest_is_named(old, new, cause):
    Path("study.toml").write_text(MANIFEST.replace(old, new))
    refuses(cause, "shapebias", "study", "run", "study.toml")


KEYS = st.sampled_from(
    [
        "datasets",
        "defaults",
        "experiments",
        "scale",
        "generated",
        "generator",
        "source",
        "data",
        "model",
        "seed",
        "n",
        "figure",
        "title",
        "stimuli",
        "x",
    ]
)
VALUES = st.recursive(
    st.sampled_from(["atoms", "tiny-imagenet", "resnet18", "table", "", "a/b", "\0", 1, -1, 0.5, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.sampled_from(["", "datasets.x", "experiments.x", "defaults", "scale.x"]),
    st.dictionaries(KEYS, VALUES, min_size=1, max_size=2),
)
def test_any_manifest_expands_or_is_a_clear_error(place, change):
    manifest = table = {"datasets": {"x": {"generator": "atoms"}}, "experiments": {"x": {"data": "x"}}}
    for key in filter(None, place.split(".")):
        table = table.setdefault(key, {})
    table.update(change)
    try:
        assert expand(manifest, "study").experiments
    except synthgen.InputError as error:
        assert "\n" not in str(error)


def test_a_study_trains_its_first_seed_first_and_names_its_runs(messages):
    Path("study.toml").write_text(MANIFEST.replace("[0, 1, 2]", "[1, 0]").replace('augment = "baradad"', "lr = 0.01"))
    shapebias.run_study(shapebias.load_study("study.toml"))
    begun = [message.partition(": training")[0] for message in messages if ": training" in message]
    assert begun == [f"{HOSTILE}, timm:test_resnet, simclr, seed {seed}" for seed in (0, 0, 1)]


def test_a_study_trains_its_longest_run_first(messages):
    Path("study.toml").write_text(MANIFEST.replace("seed = [0, 1, 2]", "fraction = [0.4, 1.0]"))
    shapebias.run_study(shapebias.load_study("study.toml"), ["main"])
    assert ["40% of the data" in message for message in messages if ": training" in message] == [False, True]


def test_diversity_tells_a_set_from_a_few_of_its_images_repeated(leaves, shapes):
    class Repeated(synthgen.Generator):
        name = "repeated"

        def render(self, start, stop):
            return {"images": synthgen.open_dataset(leaves).images(np.arange(start, stop) % 3)}

    synthgen.generate(Repeated(n=96, size=32), "repeated")
    options = [
        "--model",
        "timm:test_resnet",
        "--epochs",
        1,
        "--fractions",
        "0.3,0.6,1",
        "--stimuli",
        shapes,
        "--encoder",
        "pixels",
    ]
    found = json.loads(
        succeeds("shapebias", "diversity", "--data", "repeated", *options, "--reference", leaves, "--json")
    )
    assert (
        found["knn"]["slope"] == pytest.approx(np.polyfit(*np.transpose(found["knn"]["points"]), 1)[0])
        and Path(found["plot"]).exists()
    )
    varied = shapebias.diversity(leaves, slope=False, encoder="pixels")["embeddings"]
    assert found["embeddings"]["vendi"] < min(3, varied["vendi"])
    assert (found["embeddings"]["precision"], found["embeddings"]["recall"]) == pytest.approx((1, 3 / 96))
