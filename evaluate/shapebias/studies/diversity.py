"""How diverse a dataset is: the estimator of Benarous et al. 2023, beside the usual measures on embeddings."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shapebias.data.images import SizedImages, is_enlarged, open_sized
from shapebias.evaluation.loading import load_encoder
from shapebias.measures.knn import RULES
from shapebias.measures.spread import frechet_distance, precision_and_recall, vendi_score
from shapebias.measures.table import SPREAD, metric
from shapebias.measures.trends import slope_of
from shapebias.studies.config import DiversityConfig
from shapebias.studies.manifest import expand
from shapebias.studies.state import Snapshot, failure_lines
from synthgen.support.errors import InputError
from synthgen.support.files import PathLike, write_json
from synthgen.support.looks import Look
from synthgen.support.outputs import STUDY, write_output, write_plot
from synthgen.support.progress import log
from synthgen.support.text import aligned, slug, with_interval

DINOV2 = "timm:vit_small_patch14_dinov2.lvd142m"
LARGEST_FEATURE_SIZE = 224
SLOPES = {rule: metric(f"{rule}.shape_bias").label for rule in RULES}


def _spread(data: str, config: DiversityConfig) -> dict[str, Any]:
    try:
        encoder = load_encoder(config.encoder or DINOV2)
    except InputError as error:
        if config.encoder or config.reference or not config.slope:
            raise
        log.warning(f"There will be no Vendi score, unless you give an --encoder: {error}")
        return {}
    size = min(encoder.size, LARGEST_FEATURE_SIZE) // encoder.size_step * encoder.size_step
    sources = [data, config.reference] if config.reference else [data]
    opened = [open_sized(source, size, config.feature_size, step=encoder.size_step, labels=False) for source in sources]
    datasets, size = [dataset for dataset, _ in opened], min(side for _, side in opened)
    # These measures all grow or shrink with the number of images, so both sets give the same number.
    count = min(config.sample, *map(len, datasets))
    samples = [SizedImages(dataset.sample(count), size) for dataset in datasets]
    encoder.announce(config.device)
    ours, *theirs = (encoder.encode(images, config.device).embeddings.astype(np.float64) for images in samples)
    result = {
        "encoder": encoder.name,
        "size": size,
        "enlarged": any(is_enlarged(dataset, size) for dataset in datasets),
        "images": count,
        "vendi": vendi_score(ours),
    }
    for reference in theirs:
        precision, recall = precision_and_recall(ours, reference)
        result |= {
            "reference": config.reference,
            "frechet": frechet_distance(ours, reference),
            "precision": precision,
            "recall": recall,
        }
    return {"embeddings": result}


def _draw(result: dict[str, Any], path: Path) -> None:
    from synthgen.support.figures import canvas_at

    with canvas_at(path, width=5, height=3.8, print_height=2.2) as canvas:
        (axes,), entries = canvas.panels(), []
        for place, (rule, name) in enumerate(SLOPES.items()):
            trend, ends, look = result[rule], np.array([0, 1]), Look.numbered(place)
            xs, ys = np.array(trend["points"]).T
            slope = with_interval(trend["slope"], trend["interval"], "+.3f")
            (points,) = axes.plot(xs, ys, **look.points)
            entries.append((f"{name}: slope {slope}", points))
            axes.plot(ends, ys.mean() + trend["slope"] * (ends - xs.mean()), **look.bare_line)
        axes.set(xlabel="share of the data", ylabel="converged shape bias, S / (S + T)")
        canvas.title(f"{result['model']}, measured on {result['stimuli']}")
        canvas.legend(entries, Path(result["data"]).name)


def _slopes(data: str, config: DiversityConfig, out: Path) -> dict[str, Any]:
    from shapebias.studies.runner import run_study

    shared = ("model", "epochs", "batch_size", "images", "equal_steps", "stimuli", "eval_every")
    experiment = {key: value for key in shared if (value := getattr(config, key)) is not None}
    experiment |= {"data": "data", "fraction": config.fraction_list, "figure": "fractions"}
    manifest = {"datasets": {"data": {"source": data}}, "experiments": {"diversity": experiment}}
    study = expand(manifest, "diversity", out, seeds=config.seeds)
    if failure := next(failure_lines(run_study(study, devices=config.device)), None):
        raise InputError(failure)
    (runs,) = Snapshot(study).records.values()
    result: dict[str, Any] = {
        "model": config.model,
        "epochs": config.epochs,
        "stimuli": runs[0].rows[-1].get("stimuli", {}).get("name"),
    }
    for rule in SLOPES:
        points = [
            (run.cell.config.fraction, bias)
            for run in runs
            if (bias := run.converged(f"{rule}.shape_bias")) is not None
        ]
        if len({fraction for fraction, _ in points}) < 2:
            raise InputError("fewer than two fractions have a shape bias, so there is no slope: check --stimuli")
        slope = slope_of(*zip(*points, strict=True))
        result[rule] = {"slope": slope.value, "interval": slope.interval, "points": points}
    return result


def diversity(data: PathLike, out: PathLike | None = None, **settings: Any) -> dict[str, Any]:
    """Train on growing shares of the data, and fit converged bias to the share. The settings are `DiversityConfig`'s.

    The runs, diversity.json and diversity.png go to `out`. Called again, it resumes.
    """
    config, data = DiversityConfig.from_dict(settings), str(data)
    folder = Path(out or Path("studies", f"diversity-{slug(Path(data).resolve().name)}"))
    STUDY.claim(folder)
    result = {"data": data, **_spread(data, config)}
    if config.slope:
        result |= _slopes(data, config, folder)
        job = ["diversity", data, config.to_dict() | {"device": None}]
        result["plot"] = str(write_plot(None, folder / "diversity.png", job, partial(_draw, result)))
        write_output(None, folder / "diversity.json", job, partial(write_json, value=result))
    return result


def diversity_table(result: dict[str, Any]) -> str:
    rows, notes = [], []
    if "plot" in result:
        for rule, label in SLOPES.items():
            rows.append(
                [f"slope of {label} [95%]", with_interval(result[rule]["slope"], result[rule]["interval"], "+.3f")]
            )
        trained = f"{result['model']}, {result['epochs']} epochs"
        notes.append(f"Slopes: {trained}, on {result['stimuli']}. The plot is {result['plot']}.")
    if found := result.get("embeddings"):
        rows += [[item.label, f"{found[item.key]:{item.format}}"] for item in SPREAD if item.key in found]
        enlarged = ", enlarged" if found["enlarged"] else ""
        against = f", against {found['reference']}" if "reference" in found else ""
        notes.append(
            f"Embeddings: {found['encoder']}, {found['images']:,} images at {found['size']} px{enlarged}{against}."
        )
    return "\n".join([aligned(rows), "", *notes])
