"""Train one recipe on each dataset, and probe the networks on real labelled images."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from shapebias.data.downstream import Downstream, load_downstream
from shapebias.data.settings import CUE_CONFLICT, NO_STIMULI
from shapebias.evaluation.table_files import TableFile
from shapebias.studies.config import ScoreConfig
from shapebias.studies.manifest import expand
from shapebias.studies.scoring.candidates import Candidate, Scorable, candidate_of
from shapebias.studies.scoring.copies import stored_copy
from shapebias.studies.scoring.plot import draw_ranking
from shapebias.studies.scoring.ranking import Ranking, ranking_of
from shapebias.studies.scoring.table import paper_table
from shapebias.studies.state import Snapshot, failure_lines
from shapebias.studies.study import Study
from shapebias.training.config import Execution, Job, TrainConfig
from synthgen.importing.catalogue import UnavailableError
from synthgen.importing.resolve import importer_of
from synthgen.shards.reader import Dataset
from synthgen.slurm import Slurm
from synthgen.support.errors import InputError, require_keys
from synthgen.support.files import PathLike
from synthgen.support.outputs import STUDY, write_plot
from synthgen.support.progress import log

DEFAULT_FOLDER = Path("studies", "score")
# For a recipe that leaves them to the data, which would treat datasets unalike.
IMAGES, SIZE, AUGMENT = 16_000, 64, "simclr"
FEWEST_PHOTOGRAPHS = 1000


def common_training(config: ScoreConfig) -> TrainConfig:
    """The recipe, with one size, one augmentation and one count of steps for every dataset."""
    recipe = Job.of(None, recipe=config.recipe, steps=config.steps, images=config.images, model=config.model).config
    images = recipe.images or IMAGES
    if not recipe.epochs:
        raise InputError(f"the recipe {config.recipe} trains for no epochs: give --steps")
    steps = recipe.steps or recipe.epochs * max(1, images // recipe.batch_size)
    return replace(recipe, images=images, steps=steps, size=recipe.size or SIZE, augment=recipe.augment or AUGMENT)


def _stimuli(config: ScoreConfig) -> str:
    if config.stimuli:
        return config.stimuli
    try:
        importer_of(CUE_CONFLICT)
    except UnavailableError as error:
        log.warning(f"Shape bias won't be measured. {error}")
        return NO_STIMULI
    return CUE_CONFLICT


def _photographs(downstream: Downstream, images: int | None) -> Candidate | None:
    if len(downstream.spare) < FEWEST_PHOTOGRAPHS:
        log.info(f"The probe leaves under {FEWEST_PHOTOGRAPHS:,} images of {downstream.name}, so none are trained on")
        return None
    kind = "photographs" if downstream.spare.layout.kind == "photo" else "images"
    folder = stored_copy(downstream.spare.sample(images)).folder
    return Candidate(f"other {kind} of {downstream.name}", {"source": str(folder)})


def _study(candidates: list[Candidate], config: ScoreConfig, training: TrainConfig, folder: Path) -> Study:
    measuring = {
        "stimuli": _stimuli(config),
        "downstream": config.downstream,
        "probe_images": config.probe_images,
        "probe_holdout": config.probe_holdout,
        "eval_every": training.epochs,
    }
    settings = {key: value for key, value in training.to_dict().items() if value is not None}
    seeds = list(range(config.seed, config.seed + config.seeds))
    tables = dict(candidates)
    manifest = {
        "datasets": tables,
        "experiments": {"score": settings | measuring | {"data": list(tables), "seed": seeds}},
    }
    return expand(manifest, "score", folder)


def ranked(
    datasets: Scorable | Iterable[Scorable],
    out: PathLike | None = None,
    *,
    slurm: Slurm | None = None,
    table: PathLike | None = None,
    rename: Mapping[str, str] | None = None,
    **settings: Any,
) -> Ranking:
    require_keys(settings, [*ScoreConfig.names(), *Execution.names()])
    config, execution = ScoreConfig.picked_from(settings), Execution.picked_from(settings).to_dict()
    if isinstance(datasets, str | Dataset) or not isinstance(datasets, Iterable):
        datasets = [datasets]
    training, folder = common_training(config), Path(out or DEFAULT_FOLDER)
    candidates = [candidate_of(given, {"n": training.images, "size": training.size}) for given in datasets]
    if not candidates:
        raise InputError("there is nothing to score: give a dataset")
    names = [candidate.name for candidate in candidates]
    job = ["score", names, config.to_dict()]
    file = TableFile(table, rename, job)
    STUDY.claim(folder)
    downstream = load_downstream(
        config.downstream, SIZE, training.size, images=config.probe_images, holdout=config.probe_holdout
    )
    reference = _photographs(downstream, training.images) if config.photographs else None
    study = _study([*candidates, *filter(None, [reference])], config, training, folder)

    from shapebias.studies.runner import run_study

    status = run_study(study, devices=execution.pop("device"), slurm=slurm, **execution)
    if failure := next(failure_lines(status), None):
        raise InputError(failure)
    ranking = ranking_of(Snapshot(study), names, reference.name if reference else None, config.recipe, downstream)
    ranking.plot = write_plot(None, folder / "score.png", job, partial(draw_ranking, ranking))
    file.write(paper_table(ranking))
    return ranking


def score(
    datasets: Scorable | Iterable[Scorable], out: PathLike | None = None, *, slurm: Slurm | None = None, **settings: Any
) -> list[dict[str, Any]]:
    """How good datasets are to pre-train on: a result for each, in the order given. Called again, it resumes.

    A dataset is a path, a name, a `Dataset` or a generator. The settings are those of `ScoreConfig` and `Execution`.
    `table` is a .csv, .tex or .md file for a paper, in which `rename` gives datasets other names.
    """
    return ranked(datasets, out, slurm=slurm, **settings).to_json()
