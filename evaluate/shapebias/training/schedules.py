"""The learning rate at each step, as a share of its peak. It depends on the step alone, so a resume is exact."""

from collections.abc import Callable

import numpy as np

DROPS, DROP_FACTOR = (155 / 200, 170 / 200, 185 / 200), 0.1  # Baradad et al. 2021

SCHEDULES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "constant": np.ones_like,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
    "step": lambda progress: DROP_FACTOR ** np.searchsorted(DROPS, progress, side="right"),
}


def rate_shares(schedule: str, warmup: float, steps: np.ndarray, total: int) -> np.ndarray:
    """For steps counted from 0. The rate rises in a line, and the schedule spans the steps that are left."""
    rising = round(warmup * total)
    progress = np.maximum(steps - rising, 0) / max(total - rising, 1)
    return np.where(steps < rising, (steps + 1) / max(rising, 1), SCHEDULES[schedule](progress))
