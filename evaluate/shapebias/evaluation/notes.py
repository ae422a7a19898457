"""What a reader of a result must know about how it was measured."""

from collections.abc import Iterator
from typing import Any

from shapebias.data.stimuli import StimuliFacts
from shapebias.data.trials import trials_name
from shapebias.evaluation.config import IMAGENET
from shapebias.evaluation.result import Result, Scoring
from shapebias.measures.values import to_json
from shapebias.models.encoder import PIXELS

NEAR_CHANCE = 0.2  # of the decisions match either label; guessing gives 0.125
PEOPLES_SIZE = 224


def _splits(facts: dict[str, Any]) -> str:
    return (
        f"{facts['dataset']}, {facts['classes']} classes, {facts['train_images']:,} training and "
        f"{facts['val_images']:,} validation images at {facts['size']} px{', enlarged' if facts['enlarged'] else ''}"
    )


def _stimuli_notes(stimuli: StimuliFacts, scoring: Scoring, *, conflict: bool) -> Iterator[str]:
    size = f" at {stimuli.size} px" if stimuli.size else ""
    yield f"Stimuli: {stimuli.found:,} of {stimuli.stimuli}{size}." + (f" K = {scoring.k}." if conflict else "")
    if not stimuli.standard:
        counts = (
            "" if stimuli.expected == stimuli.found else f": expected {stimuli.expected:,}, found {stimuli.found:,}"
        )
        yield f"Non-standard stimuli{counts}. Don't compare this with published scores."
    if not stimuli.sources_known:
        yield "No sources are given, so each image counts as its own. If some share one, source-disjoint leaks too."
    if stimuli.enlarged:
        yield "The stimuli were enlarged from smaller images."


def _decision_notes(result: Result, stimuli: StimuliFacts, scoring: Scoring) -> Iterator[str]:
    facts, scores = result.provenance, result.scores
    if "decision" in scores or "accuracy" in scores:
        yield f"Decisions pool each category's classes by their {scoring.aggregate}."
    if "prompts" in facts:
        yield f"{result.model} decides zero-shot, with --prompts {facts['prompts']} in {facts['templates']} templates."
    if head := facts.get("head"):
        yield f"{result.model} decides by a linear head with {head['accuracy']:.1%} top-1 on {_splits(head)}."
    if "decided_by" in facts and (assumed := facts.get("assumed_classes")):
        order = (
            "ImageNet's classes in their usual order"
            if assumed == IMAGENET
            else "the 16 categories in the alphabet's order"
        )
        yield f"The outputs of {result.model} are taken for {order}. If they are others, give --classes."
        if (found := scores.get("decision")) and found.shape_match + found.texture_match < NEAR_CHANCE:
            yield f"The decisions of {result.model} are near chance, as they would be in a wrong order."
    if partial := scores.get("decision_partial"):
        yield f"{result.model} decides only among {', '.join(partial.covered)}, on {partial.n} stimuli."
    if (accuracy := scores.get("accuracy")) and accuracy.n < stimuli.found:
        yield f"{result.model} decides only among {', '.join(accuracy.choices)}, on {accuracy.n} stimuli."
    elif people := scores.get("people"):
        seen = "" if stimuli.size == PEOPLES_SIZE else f", which they saw at {PEOPLES_SIZE} px"
        yield f"Error consistency is the mean kappa with {people.observers} people, on {people.n:,} images{seen}."
    elif stimuli.standard and (accuracy or "decision" in scores):
        yield f"Error consistency needs the whole set, and `synthgen fetch {trials_name(stimuli.stimuli)}`."


def notes_on(result: Result) -> Iterator[str]:
    if result.stimuli and result.scoring:
        yield from _stimuli_notes(result.stimuli, result.scoring, conflict="knn" in result.scores)
        if result.encoder and result.encoder.model_size != result.stimuli.size and result.model != PIXELS.name:
            yield f"{result.model} was made for {result.encoder.model_size} px."
        yield from _decision_notes(result, result.stimuli, result.scoring)
    facts = result.provenance
    if "weights" in facts and not result.model.endswith(facts["weights"]):
        yield f"{result.model} has the weights {facts['weights']}."
    if "architecture" in facts and result.encoder:
        mean, std = (
            ", ".join(f"{value:.3g}" for value in values) for values in (result.encoder.mean, result.encoder.std)
        )
        yield f"{result.model} runs as {facts['architecture']}, with --mean {mean} and --std {std}."
    if facts.get("epoch", 0) < facts.get("epochs", 0):
        yield f"{result.model} is at epoch {facts['epoch']} of {facts['epochs']}."
    if result.downstream:
        yield f"Probe of the frozen encoder: {_splits(to_json(result.downstream))}."
