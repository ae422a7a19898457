"""People's answers to the three sets of Geirhos et al. 2019."""

import csv
from collections import defaultdict
from pathlib import PurePosixPath

import numpy as np

from shapebias.measures.people import People
from synthgen.importing.catalogue import cached_path, catalogue
from synthgen.importing.tree import FileTree
from synthgen.stimuli.cues import Cues
from synthgen.support.errors import InputError


def trials_name(stimuli: str) -> str:
    return f"{stimuli}-people"


def read_people(tree: FileTree, cues: Cues) -> People:
    """A missed trial is wrong. The last field of a trial's image name says which image it was."""
    answers: dict[str, dict[str, str]] = defaultdict(dict)
    try:
        for name in tree.names:
            for trial in csv.DictReader(tree.read_text(name).splitlines()):
                image = PurePosixPath(trial["imagename"].rpartition("_")[2]).stem
                answers[trial["subj"]][image] = trial["object_response"]
        images = [PurePosixPath(name).stem for name in cues.names.tolist()]
        given = np.array([[observer[image] for image in images] for observer in answers.values()])
    except KeyError as error:
        raise InputError(f"the trials in {tree.path} lack {error}: delete that file, and fetch them again") from None
    return People(cues, given == cues.shape_names)


def people_of(stimuli: str, cues: Cues) -> People | None:
    """From the cache, where they arrive with the stimuli. A local copy of those never starts a download."""
    name = trials_name(stimuli)
    return (
        read_people(FileTree(cached_path(name)), cues) if name in catalogue() and cached_path(name).exists() else None
    )
