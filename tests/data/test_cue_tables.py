"""A user's stimuli with a table of their labels."""

from pathlib import Path

import pytest

import shapebias
from helpers import STIMULUS_NAMES, noise_image, refuses, write_tree
from shapebias.data.stimuli import load_stimuli

ROWS = [(f"img{place}.png", name[:3], name[5:-5], name[3], name[3]) for place, name in enumerate(STIMULUS_NAMES)]
CLEAN = "file,shape,texture,shape source,texture source\n" + "".join(",".join(row) + "\n" for row in ROWS)


def with_table(content, name="labels.csv"):
    images = {f"images/{row[0]}": noise_image(seed, 32) for seed, row in enumerate(ROWS)}
    return write_tree("mine", images | {name: content if isinstance(content, bytes) else content.encode()})


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";") + ";;;;\n\n",
        CLEAN.replace(",", ", ").replace("\n", "\r"),
        CLEAN.upper().replace("FILE", '"File name"'),
        CLEAN.replace("img", "C:\\Users\\me\\images\\img"),
        CLEAN.replace(".png", ""),
        CLEAN.replace("dog", "dog.", 1).replace("oven", "\uff4fven", 1),
        "".join(f"{place or ''},{line},note\n" for place, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_table_as_spreadsheets_save_it_gives_the_result_of_named_files(few_stimuli, content):
    expected, found = (shapebias.evaluate("pixels", stimuli=path, k=1) for path in (few_stimuli, with_table(content)))
    for name in ("knn", "knn_source_disjoint"):
        assert all(found[name][key] == expected[name][key] for key in ("shape_correct", "texture_correct", "interval"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("texture,", "pattern,"), "no column 'texture'"),
        (CLEAN.replace("img3.png", "lost.png"), "line 5 names 'lost.png'"),
        (CLEAN.replace("img0.png,cat", "img0.png,"), "line 2 has no shape"),
        (CLEAN + "img0.png,car,dog,1,1\n", "lines 2 and 14"),
        (CLEAN + "img0.png,sports, car,dog,1,1\n", "more cells"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_faulty_table_is_refused_by_its_line(content, cause):
    refuses(cause, "shapebias", "eval", "pixels", "--stimuli", with_table(content))


def test_an_edited_table_is_read_again_and_two_must_be_chosen_between():
    before = load_stimuli(with_table(CLEAN), 32)
    after = load_stimuli(with_table(CLEAN.replace("oven", "wood")), 32)
    assert "wood" in after.cues.labels and after.facts.names_checksum != before.facts.names_checksum
    refuses("several tables", "shapebias", "eval", "pixels", "--stimuli", with_table(CLEAN, "old.csv"))
    assert load_stimuli(Path("mine/old.csv"), 32).facts.names_checksum == before.facts.names_checksum


def test_missing_sources_and_a_lone_label_are_pointed_out(messages):
    table = "".join(",".join(line.split(",")[:3]) + "\n" for line in CLEAN.splitlines())
    assert "No sources are given" in str(
        shapebias.evaluate("pixels", stimuli=with_table(table.replace("dog", "dgo", 1)))
    )
    assert any("'dgo' on one image only" in message for message in messages)


def test_a_category_may_have_several_words():
    write_tree("cars", {"sports_car0-wood1.png": noise_image(0), "police_car1-wood1.png": noise_image(1)})
    assert load_stimuli("cars", 16).cues.labels == ["police_car", "sports_car", "wood"]
