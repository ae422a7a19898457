"""Whether one of torch's private oneDNN operations may be used. A version may lack it, or change it."""

from collections.abc import Callable

import torch


def works(agrees_with_plain: Callable[[], bool]) -> bool:
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX") or not torch.backends.mkldnn.is_available():
        return False
    try:
        return agrees_with_plain()
    except (AttributeError, RuntimeError, TypeError):
        return False
