"""Evaluate models: every measure, its baselines and its protocol."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from shapebias.data.settings import NO_STIMULI
from shapebias.data.shelf import Shelf
from shapebias.data.stimuli import Stimuli, StimuliFacts, load_stimuli
from shapebias.evaluation.baselines import baselines
from shapebias.evaluation.config import EvalConfig
from shapebias.evaluation.deciders import by_itself
from shapebias.evaluation.embeddings import load_embeddings
from shapebias.evaluation.evaluation import Evaluation, job_of, saved_result
from shapebias.evaluation.heads import Heads
from shapebias.evaluation.instruments import probe_instrument, stimuli_instrument
from shapebias.evaluation.loading import encoder_for, name_for_job, require_known
from shapebias.evaluation.result import EncoderFacts, Result, Scoring
from shapebias.evaluation.table_files import TableFile
from shapebias.evaluation.tables import paper_table
from shapebias.measures.decision import asked_labels
from shapebias.measures.embedded import EmbeddedStimuli
from shapebias.measures.table import apply_measures
from shapebias.models.encoder import PIXELS, Encoder
from shapebias.models.names import WEIGHT_ENDINGS
from synthgen.support.errors import InputError
from synthgen.support.files import PathLike
from synthgen.support.outputs import EVALUATION, EVALUATIONS, write_plot
from synthgen.support.progress import log

OF_A_MODEL = ("downstream", "layer", "epoch", "checkpoint", "mean", "std", "classes", "prompts", "head_data")


def _on_stimuli(
    name: str,
    embedded: EmbeddedStimuli,
    facts: StimuliFacts,
    stimuli: Stimuli | None,
    encoder: Encoder | None,
    config: EvalConfig,
) -> Result:
    return Result(
        model=name,
        scores=apply_measures(embedded),
        baselines=baselines(embedded.cues, config.k, stimuli, encoder, config.device) if config.baselines else {},
        stimuli=facts,
        scoring=Scoring(k=config.k, aggregate=config.aggregate),
    )


def _evaluate_saved(path: Path, config: EvalConfig) -> Evaluation:
    if given := [name for name in config.changed() if name in OF_A_MODEL]:
        raise InputError(f"{path} holds embeddings, not a model: leave out --{given[0].replace('_', '-')}")
    embeddings, cues, facts = load_embeddings(path)
    if not cues.conflict:
        raise InputError(f"{path} holds embeddings of {facts.stimuli}, which needs a model's decisions")
    if facts.size and config.size not in (None, facts.size):
        log.warning(f"{path} was made at {facts.size} px, so --size {config.size} does not apply to it")
    stimuli = None
    if config.stimuli and config.stimuli != NO_STIMULI:  # for the pixel baseline and the sheet
        stimuli = load_stimuli(config.stimuli, PIXELS.size, facts.size or config.size)
        if stimuli.facts.names_checksum != facts.names_checksum:
            raise InputError(f"{path} holds other stimuli than {config.stimuli}: leave out --stimuli")
    embedded = EmbeddedStimuli(embeddings, cues, config.k)
    return Evaluation(_on_stimuli(str(path), embedded, facts, stimuli, None, config), embedded, stimuli)


def evaluate_encoder(encoder: Encoder, config: EvalConfig, shelf: Shelf, heads: Heads) -> Evaluation:
    size = encoder.input_size(config.size)
    probe = probe_instrument(config, size, shelf, encoder.learnt)
    bias = stimuli_instrument(config, size, shelf, config.k)
    if not probe and not bias:
        raise InputError("with --stimuli none there is nothing to measure: give --downstream")
    result, embedded, provenance = Result(model=encoder.name, scores={}), None, encoder.provenance
    if bias:
        labels = asked_labels(bias.stimuli.cues.labels)
        decider = (
            heads.decider(bias.stimuli, config)
            if config.head_data
            else by_itself(encoder, labels, config.prompts, config.device)
        )
        embedded = bias.decided(encoder, decider, config.device)
        result = _on_stimuli(encoder.name, embedded, bias.stimuli.facts, bias.stimuli, encoder, config)
        provenance = provenance | (decider.facts if decider and embedded.decisions else {})
    if probe:
        scores = apply_measures(probe.embed(encoder, config.device))
        result = replace(result, scores=result.scores | scores, downstream=probe.downstream.facts)
    facts = EncoderFacts(model_size=encoder.size, mean=list(encoder.mean), std=list(encoder.std), layer=encoder.layer)
    result = replace(result, encoder=facts, provenance=provenance)
    return Evaluation(result, embedded, bias.stimuli if bias else None)


def evaluations_of(
    model: Any, configs: Sequence[EvalConfig], shelf: Shelf, outs: Sequence[Path] = ()
) -> Iterator[Evaluation]:
    """On each config's stimuli, saved in its folder. One that another model has is refused before any measuring."""
    saved = {out: saved_result(out) for out in outs}
    is_file = isinstance(model, str | os.PathLike) and Path(model).is_file()
    is_embeddings = is_file and (Path(model).suffix == ".npz" or not str(model).endswith(WEIGHT_ENDINGS))
    encoder = None if is_embeddings else encoder_for(model, configs[0])
    for out, result in saved.items():
        if result:
            name = encoder.name if encoder else str(Path(model))
            EVALUATION.require_same_job(out, {"model": result.model}, {"model": name})
    if encoder:
        encoder.announce(configs[0].device)
        measure = partial(evaluate_encoder, encoder, shelf=shelf, heads=Heads(encoder, shelf))
    for config, out in zip_longest(configs, outs):
        evaluation = measure(config) if encoder else _evaluate_saved(Path(model), config)
        if out:
            evaluation.save(out)
        yield evaluation


def only_set(config: EvalConfig) -> EvalConfig:
    if len(config.for_each_set()) > 1:
        raise InputError(f"give one set of stimuli here, not {config.stimuli}: `eval` and evaluate_all take several")
    return config


def evaluate_model(model: Any, config: EvalConfig, shelf: Shelf) -> Evaluation:
    return next(evaluations_of(model, [only_set(config)], shelf))


def evaluate(model: Any, **settings: Any) -> Evaluation:
    """Measure anything that `load_encoder` takes, or an .npz of embeddings. The settings are `EvalConfig`'s."""
    return evaluate_model(model, EvalConfig.from_dict(settings), Shelf())


def _folders(out: PathLike | None, count: int) -> list[Path]:
    if out is None or count == 1:
        return [Path(out)] if out else []
    if EVALUATIONS.claim(Path(out)) and Path(out, f"model-{count + 1}").exists():
        raise EVALUATIONS.other_job(Path(out), f"it has more than {count} models")
    return [Path(out, f"model-{number}") for number in range(1, count + 1)]


def typed_results(
    models: Sequence[Any],
    out: PathLike | None = None,
    *,
    table: PathLike | None = None,
    rename: Mapping[str, str] | None = None,
    **settings: Any,
) -> list[Result]:
    config, shelf = EvalConfig.from_dict(settings), Shelf()
    configs = config.for_each_set()
    file = TableFile(table, rename, ["eval", list(map(name_for_job, models)), config.changed()])
    require_known(models, config)
    for of_set in configs:
        of_set.require_datasets()
    folders, results = _folders(out, len(models) * len(configs)), list[Result]()
    for model in models:
        own = folders[len(results) : len(results) + len(configs)]
        results += [evaluation.typed for evaluation in evaluations_of(model, configs, shelf, own)]
    classifiers = [result for result in results if "decision" in result.scores]
    if out and len(models) > 1 and classifiers:
        from shapebias.evaluation.plots import draw_categories

        alike = [result for result in classifiers if result.protocol["stimuli"] == classifiers[0].protocol["stimuli"]]
        write_plot(None, Path(out, "categories.png"), list(map(job_of, results)), partial(draw_categories, alike))
    file.write(paper_table(results, len(configs)))
    return results


def evaluate_all(models: Sequence[Any], out: PathLike | None = None, **settings: Any) -> list[dict[str, Any]]:
    """The result of each model on each set. `out` saves them: several in numbered folders, beside one plot.

    `table` is a .csv, .tex or .md file for a paper, in which `rename` gives models other names.
    """
    return [result.to_json() for result in typed_results(models, out, **settings)]
