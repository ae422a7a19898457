"""The typed result of measuring one model, and its JSON."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from shapebias.data.downstream import DownstreamFacts
from shapebias.data.stimuli import StimuliFacts
from shapebias.measures.score import BiasScore, Outcomes
from shapebias.measures.table import MEASURES, RESERVED, Scores
from shapebias.measures.values import from_json, to_json
from synthgen.support.errors import InputError
from synthgen.support.version import VERSION


@dataclass(frozen=True, kw_only=True)
class Scoring:
    k: int
    metric: str = "cosine"
    aggregate: str
    precision: str = "float32"


@dataclass(frozen=True, kw_only=True)
class EncoderFacts:
    model_size: int
    mean: Sequence[float]
    std: Sequence[float]
    layer: str | None


def scores_from_json(values: Mapping[str, Any]) -> Scores:
    """A measure that this process doesn't know stays as it is."""
    scores = {name: value for name, value in values.items() if name not in RESERVED}
    return {
        name: from_json(MEASURES[name].returns, value) if name in MEASURES else value for name, value in scores.items()
    }


@dataclass(frozen=True, kw_only=True)
class Result:
    """A part is None where it played no part: saved embeddings have no encoder, and a probe alone no stimuli."""

    model: str
    scores: Scores
    baselines: dict[str, Scores] = field(default_factory=dict)
    stimuli: StimuliFacts | None = None
    scoring: Scoring | None = None
    downstream: DownstreamFacts | None = None
    encoder: EncoderFacts | None = None
    provenance: dict[str, Any] = field(default_factory=dict)  # which weights they were, and how they decided

    @property
    def biases(self) -> dict[str, BiasScore]:
        return {name: score for name, score in self.scores.items() if isinstance(score, BiasScore)}

    @property
    def protocol(self) -> dict[str, Any]:
        protocol = to_json(self.stimuli) or {}
        if self.stimuli and self.encoder:
            protocol["resize"] = "whole, bilinear, antialiased"
        for part in (self.encoder, self.provenance, self.scoring):
            protocol |= to_json(part) or {}
        return protocol

    def to_json(self) -> dict[str, Any]:
        """As `shapebias eval --json` prints it."""
        values = {"model": self.model, "protocol": self.protocol | {"program_version": VERSION}, **to_json(self.scores)}
        if self.downstream:
            values["probe"] |= to_json(self.downstream) | {"encoder": "frozen"}
        if self.baselines:
            values["baselines"] = to_json(self.baselines)
        if outcomes := {name: score.outcomes.packed() for name, score in self.biases.items() if score.outcomes}:
            values["outcomes"] = outcomes
        return values

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        try:
            protocol, scores = values["protocol"], scores_from_json(values)
            for name, packed in values.get("outcomes", {}).items():
                scores[name] = replace(scores[name], outcomes=Outcomes.unpacked(packed, scores[name].n))
            known = {item.name for part in (StimuliFacts, Scoring, EncoderFacts) for item in fields(part)}
            return cls(
                model=values["model"],
                scores=scores,
                baselines={name: scores_from_json(found) for name, found in values.get("baselines", {}).items()},
                stimuli=from_json(StimuliFacts, protocol) if "stimuli" in protocol else None,
                scoring=from_json(Scoring, protocol) if "k" in protocol else None,
                downstream=from_json(DownstreamFacts, values["probe"]) if "probe" in values else None,
                encoder=from_json(EncoderFacts, protocol) if "model_size" in protocol else None,
                provenance={key: protocol[key] for key in protocol if key not in {*known, "resize", "program_version"}},
            )
        except (KeyError, TypeError, ValueError, IndexError, AttributeError, zlib.error) as error:
            raise InputError("a result is not whole: save one model's with `shapebias eval MODEL --json`") from error
