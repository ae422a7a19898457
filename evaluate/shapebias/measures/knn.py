"""The K-NN shape bias of Benarous et al. 2023, plain and source-disjoint."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shapebias.measures.neighbours import nearest, unit_rows, vote
from shapebias.measures.score import Outcomes, score
from synthgen.cues import Cues
from synthgen.errors import InputError

K = 5
RULES = ("knn", "knn_source_disjoint")


@dataclass(frozen=True)
class Neighbours:
    """Each stimulus's nearest others under one rule, nearest first."""

    indices: np.ndarray
    cues: Cues

    def votes(self, k: int = K) -> tuple[np.ndarray, np.ndarray]:
        return vote(self.indices[:, :k], self.cues.shapes), vote(self.indices[:, :k], self.cues.textures)

    def outcomes(self, k: int = K) -> Outcomes:
        shapes, textures = self.votes(k)
        return Outcomes(shapes == self.cues.shapes, textures == self.cues.textures)

    def score(self, k: int = K) -> dict[str, Any]:
        indices = self.indices[:, :k]

        def shared(sources: np.ndarray) -> float:
            return float(((sources[indices] == sources[:, None]) & (indices >= 0)).mean())

        return score(self.outcomes(k), self.cues) | {
            "same_shape_source": shared(self.cues.shape_sources),
            "same_texture_source": shared(self.cues.texture_sources),
        }


def find_neighbours(embeddings: np.ndarray, cues: Cues, k: int = K) -> dict[str, Neighbours]:
    """Under each of `RULES`: among all other stimuli, and among those that share neither source."""
    if len(embeddings) != len(cues):
        raise InputError(f"there are {len(embeddings)} embeddings for {len(cues)} stimuli")

    def share_a_source(query: np.ndarray, key: np.ndarray) -> np.ndarray:
        shapes, textures = cues.shape_sources, cues.texture_sources
        return (shapes[query] == shapes[key]) | (textures[query] == textures[key])

    rows = unit_rows(embeddings)
    found = nearest(rows, rows, k, (np.equal, share_a_source))
    return {rule: Neighbours(indices, cues) for rule, indices in zip(RULES, found, strict=True)}


def knn_scores(embeddings: np.ndarray, cues: Cues, k: int = K) -> dict[str, dict[str, Any]]:
    """The score of (N, D) embeddings under each of `RULES`."""
    return {rule: neighbours.score(k) for rule, neighbours in find_neighbours(embeddings, cues, k).items()}
