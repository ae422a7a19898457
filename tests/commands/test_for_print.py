"""Tables and plots for a paper."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

import shapebias
import synthgen
from helpers import refuses, succeeds, train
from shapebias.evaluation.table_files import Quantity, Table, write_every_format
from shapebias.studies.figures import draw_baselines
from synthgen.support.figures import canvas_at
from synthgen.support.looks import WELL_KNOWN, looks_of

NAMES = ["_my_run 50% R&D", "[a]*b #1 $x^2$ {y}~", r"=back\slash | <b>`q`</b> --flag", "two\nlines"]
TABLE = Table([{"name": name, "top-1": Quantity(-0.25, ".1%", [-0.3, 0.2])} for name in NAMES], ["one\ntwo"])


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{booktabs}"])
def test_the_tex_table_compiles_and_shows_its_names(preamble):
    write_every_format(TABLE, Path("table"))
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}{preamble}\begin{{document}}\input{{table}}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, stdin=subprocess.DEVNULL)
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)
    assert all(part in text for part in ("50% R&D", "[a]*b #1", r"\slash | <b>", "two lines", "25.0%"))


def test_tex_has_no_bare_special_sign():
    write_every_format(TABLE, Path("table"))
    lines = Path("table.tex").read_text().splitlines()
    assert lines[0] == "% one two"
    assert r"\_my\_run 50\% R\&D & $-$25.0\% [$-$30.0\%, 20.0\%] \\" in lines


@given(st.text(st.sampled_from(r"ab \`*_[]()<>|&~$#!;"), min_size=1).filter(lambda name: name == name.strip()))
def test_markdown_shows_any_name_as_it_is(name):
    write_every_format(Table([{"name": name, "n": Quantity(1, "d")}]), Path("table"))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(Path("table.md").read_text())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert [(child.type, child.content) for child in cells[2]] == [("text", name)] and len(cells) == 4


def test_csv_has_numbers_and_no_formula():
    write_every_format(TABLE, Path("table"))
    assert rows_of("table.csv")[2] == {
        "name": f"'{NAMES[2]}",
        "top-1": "-0.25",
        "top-1, low": "-0.3",
        "top-1, high": "0.2",
    }


@pytest.fixture
def twins(leaves):
    """Two runs of one architecture."""
    return [str(train(leaves, name, seed=seed).folder) for seed, name in enumerate(("one", "two"))]


def test_evals_table_has_the_numbers_of_its_json_and_no_row_twice(twins, shapes):
    line = ["shapebias", "eval", *twins, "one", "pixels", "--stimuli", shapes]
    printed = succeeds(*line, "--table", "t.csv", "--rename", "one", "Ours")
    first = json.loads(succeeds(*line, "--json").splitlines()[0])["knn_source_disjoint"]
    rows = rows_of("t.csv")
    assert [row["model"] for row in rows] == [
        "Ours",
        "untrained Ours",
        "two",
        "untrained two",
        "pixels",
        "baseline: random",
    ]
    assert [float(rows[0][f"source-disjoint bias{end}"]) for end in ("", ", low", ", high")] == [
        first["shape_bias"],
        *first["interval"],
    ]
    assert printed.count("K-NN, source-disjoint") == len(rows) and "1 is all shape" in printed


def test_one_untrained_network_is_shown_once(leaves, shapes):
    runs = [train(leaves, name, lr=rate).folder for name, rate in (("slow", 1e-3), ("fast", 1e-2))]
    assert succeeds("shapebias", "eval", *runs, "--stimuli", shapes).count("untrained") == 1


def test_the_tables_of_compare_and_score(twins, leaves, shapes):
    (pair,) = shapebias.compare(twins, stimuli=shapes, table="pairs.csv")["pairs"]
    (row,) = rows_of("pairs.csv")
    assert (row["first"], float(row["K-NN"])) == (pair["first"], pair["knn"]["difference"])
    options = {"downstream": shapes, "stimuli": "none", "steps": 1, "table": "score.md", "rename": {str(leaves): "A_B"}}
    (line,) = shapebias.score(leaves, **options)
    assert rf"| 1 | A\_B | 96 | {line['top1']:.1%} [" in Path("score.md").read_text()
    assert Path(line["plot"]).with_suffix(".pdf").exists()


def test_a_table_replaces_only_its_own_file(shapes):
    line = ["shapebias", "eval", "pixels", "--stimuli", shapes]
    Path("mine.tex").write_text("mine")
    refuses("mine.tex exists", *line, "--table", "mine.tex")
    refuses(".csv, .tex or .md", *line, "--table", "t.xlsx")
    for names in ([], ["--rename", "pixels", "Raw pixels"]):
        succeeds(*line, "--table", "ours.tex", *names)
    refuses("ours.tex exists", *line, "--k", 3, "--table", "ours.tex")
    assert Path("mine.tex").read_text() == "mine" and "Raw pixels &" in Path("ours.tex").read_text()


@pytest.mark.parametrize("ending", ["png", "pdf"])
def test_a_pdf_is_a_column_wide_and_bare_and_every_name_is_in_the_legend(ending):
    with canvas_at(f"plot.{ending}", width=5, height=3, print_height=2) as canvas:
        (axes,) = canvas.panels()
        canvas.legend([(name, *axes.plot([0, 1])) for name in ("_hidden", "$x$")])
        canvas.title("A title")
        canvas.footer("A footer")
    assert [text.get_text() for text in canvas.figure.legends[0].get_texts()] == ["_hidden", "$x$"]
    assert len(canvas.figure.texts) == (0 if ending == "pdf" else 2)
    if ending == "pdf":
        assert re.search(rb"/MediaBox \[ 0 0 234 ", Path("plot.pdf").read_bytes())


def test_a_far_baseline_is_in_the_legend_and_does_not_squash_the_curves():
    with canvas_at("plot.png", width=5, height=3, print_height=2) as canvas:
        (axes,) = canvas.panels()
        axes.plot([0.2, 0.45])
        labels = [label for label, _ in draw_baselines(axes, {"random": 0.52, "pixels": 0.92})]
    assert labels == ["random baseline: 0.52", "pixels baseline: 0.92 ↑"]
    assert 0.52 < axes.get_ylim()[1] < 0.6


def test_a_finished_run_has_its_curves_for_print_too(leaves):
    assert {path.name for path in train(leaves, "run", epochs=2).folder.glob("curves.*")} == {
        "curves.png",
        "curves.pdf",
    }


def test_a_plots_pdf_spares_a_users_file(leaves):
    Path("stats.pdf").write_text("mine")
    succeeds("synthgen", "stats", leaves)
    assert Path("stats.pdf").read_text() == "mine" and Path("stats-2.pdf").read_bytes().startswith(b"%PDF")


@given(st.sets(st.sampled_from(WELL_KNOWN) | st.text(min_size=1), max_size=20))
def test_datasets_get_distinct_colours_and_well_known_ones_keep_theirs(names):
    looks = looks_of(names)
    assert len({look.colour for look in looks.values()}) == len(names)
    if len(names) <= 10:
        assert all(looks[name] == looks_of([f"data/{name}"])[f"data/{name}"] for name in names & set(WELL_KNOWN))


def test_a_sheet_labels_the_images_that_have_classes(shapes, leaves):
    labelled, plain = (
        np.asarray(Image.open(synthgen.preview(data, f"{data.name}.png", 1))) for data in (shapes, leaves)
    )
    assert plain.shape[:2] == (36, 36) and labelled.shape[:2] == (81, 68) and labelled[66:].min() < 100
