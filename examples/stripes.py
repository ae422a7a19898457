"""A generator of your own. Run it with: python examples/stripes.py --n 1000 --out data/stripes"""

from dataclasses import dataclass

import numpy as np

import synthgen
from shapebias_cli.synthgen import generator_command


@synthgen.register
@dataclass(frozen=True, kw_only=True)
class Stripes(synthgen.Generator):
    """A sine grating in each colour channel."""

    name = "stripes"
    cycles: float = synthgen.option(8.0, "The most cycles across an image.", 1, 100)

    def render(self, start, stop):
        y, x = np.indices((self.size, self.size, 3))[:2] / self.size
        draws = [self.random_stream(index).uniform(-1, 1, (3, 3)) for index in range(start, stop)]
        waves = [np.sin(2 * np.pi * (self.cycles * (a * x + b * y) + phase)) for a, b, phase in draws]
        return {"images": (127.5 * (1 + np.stack(waves))).astype(np.uint8)}


if __name__ == "__main__":
    generator_command(Stripes)()
