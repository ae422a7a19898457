import numpy as np
import pytest
import torch
import torch.nn.functional as F

from synthgen.kernels import strided
from synthgen.support.devices import one_torch_thread


def output_and_gradients(convolve, x, weight):
    x, weight = x.clone().requires_grad_(), weight.clone().requires_grad_()
    output = convolve(x, weight)
    return output, *torch.autograd.grad(output.sin().sum(), (x, weight))


@pytest.mark.parametrize("seed", range(12))
def test_it_is_torchs_convolution_on_any_number_of_threads(seed):
    rng = np.random.default_rng(seed)
    count, (inputs, outputs), sides = rng.integers(1, 140), 16 * rng.integers(1, 6, 2), rng.integers(3, 17, 2)
    x = torch.from_numpy(rng.standard_normal((count, inputs, *sides), np.float32))
    weight = torch.from_numpy(rng.standard_normal((outputs, inputs, 3, 3), np.float32)) / 30
    if seed % 2:
        x, weight = (values.contiguous(memory_format=torch.channels_last) for values in (x, weight))
    expected = output_and_gradients(lambda *both: F.conv2d(*both, stride=2, padding=1), x.double(), weight.double())
    found = output_and_gradients(strided.convolve, x, weight)
    with one_torch_thread():
        alone = output_and_gradients(strided.convolve, x, weight)
    for ours, plain in zip([*found, *alone], expected * 2, strict=True):
        assert ours.shape == plain.shape and (ours - plain).norm() < 1e-5 * plain.norm()
