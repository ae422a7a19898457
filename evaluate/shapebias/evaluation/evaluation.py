"""A result together with what it was made from, and the folder that it is saved in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from shapebias.data.stimuli import Stimuli
from shapebias.evaluation.embeddings import save_embeddings
from shapebias.evaluation.result import Result
from shapebias.evaluation.tables import evaluation_table
from shapebias.measures.embedded import EmbeddedStimuli
from shapebias.measures.values import to_json
from shapebias.models.encoder import PIXELS
from synthgen.support.files import PathLike, digest_of, read_json, write_csv, write_json
from synthgen.support.outputs import EVALUATION

(RESULT_NAME,) = EVALUATION.records


def job_of(result: Result) -> dict[str, Any]:
    """What two results must share to count as the same one."""
    values = result.to_json()
    answers = digest_of([values.get("outcomes") or values.get("accuracy"), to_json(result.scores.get("probe"))])[:8]
    return {"model": result.model, **result.protocol, "measures": sorted(values), "checksum of the answers": answers}


def saved_result(folder: Path) -> Result | None:
    """None for a folder that is new or empty. One that holds anything but an evaluation is refused."""
    return Result.from_json(read_json(folder / RESULT_NAME)) if EVALUATION.claim(folder) else None


@dataclass(frozen=True)
class Evaluation:
    """`typed` has named fields. `result` is the same as JSON, and `evaluation["knn"]` is short for `result["knn"]`."""

    typed: Result
    embedded: EmbeddedStimuli | None = None
    stimuli: Stimuli | None = None

    @cached_property
    def result(self) -> dict[str, Any]:
        return self.typed.to_json()

    @property
    def embeddings(self) -> np.ndarray | None:
        return self.embedded.embeddings if self.embedded else None

    def __getitem__(self, key: str) -> Any:
        return self.result[key]

    def __str__(self) -> str:
        return evaluation_table([self.typed])

    def per_image(self) -> Iterator[dict[str, Any]]:
        """A row for each stimulus: its labels, the decision, and the votes and neighbours under each rule."""
        if not self.embedded:
            return
        cues = self.embedded.cues
        # The index -1, for no neighbour and no vote, finds the empty name at the end.
        names = np.append(cues.names, "")
        shapes = np.append(cues.shape_classes, "")
        textures = np.append(cues.texture_classes, "")
        columns = {"name": cues.names, "shape": shapes[cues.shapes], "texture": textures[cues.textures]}
        if not cues.conflict:
            columns = {"name": cues.names, "category": cues.shape_names}
        if self.embedded.decisions:
            columns["decision"] = self.embedded.decisions.categories[: len(cues)]
        for rule, neighbours in self.embedded.neighbours.items():
            shape_votes, texture_votes = neighbours.votes(neighbours.voters)
            columns[f"{rule}_shape_vote"] = shapes[shape_votes]
            columns[f"{rule}_texture_vote"] = textures[texture_votes]
            for rank, rows in enumerate(neighbours.voters.T, 1):
                columns[f"{rule}_neighbour_{rank}"] = names[rows]
        for values in zip(*(column.tolist() for column in columns.values()), strict=True):
            yield dict(zip(columns, values, strict=True))

    def _writers(self) -> dict[str, Callable[[Path], None]]:
        from shapebias.evaluation.plots import draw_categories, draw_neighbours

        writers: dict[str, Callable[[Path], None]] = {RESULT_NAME: partial(write_json, value=self.result)}
        if self.embedded:
            writers["images.csv"] = partial(write_csv, rows=self.per_image())
        if self.stimuli and self.embedded and self.typed.model != PIXELS.name:
            writers["embeddings.npz"] = partial(save_embeddings, self.embedded.embeddings, self.stimuli)
        for ending in ("png", "pdf"):
            if "decision" in self.typed.scores:
                writers[f"categories.{ending}"] = partial(draw_categories, [self.typed])
            if self.stimuli and self.embedded and self.embedded.neighbours:
                writers[f"neighbours.{ending}"] = partial(draw_neighbours, self.stimuli, self.embedded.neighbours)
        return writers

    def save(self, folder: PathLike) -> Path:
        """Write result.json, images.csv, embeddings.npz, and the plots, where each applies.

        A folder that holds this same result gets the files that it lacks. No file is replaced.
        """
        folder = Path(folder)
        if saved := saved_result(folder):
            stored, wanted = job_of(saved), job_of(self.typed)
            EVALUATION.require_same_job(folder, stored, {key: wanted.get(key) for key in stored})
        for name, write in self._writers().items():
            if not (folder / name).exists():
                write(folder / name)
        return folder
