"""The generator that a model's functions draw from. Most of a particle filter's time would go on normal draws."""

import math
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Seed
from hmmkit.core.compiling import kernel
from hmmkit.engine.cpu.simd import fused, log
from hmmkit.engine.uniforms import uniform

# NumPy's own method is quicker for fewer draws than this.
FEWEST = 512
# The series of sin(x) / x and of cos(x) in x^2, highest power first. They are good to rounding for |x| <= pi / 2.
_SINE, _COSINE = (tuple((-1) ** k / math.factorial(2 * k + odd) for k in range(10, -1, -1)) for odd in (1, 0))


class VectorGenerator(np.random.Generator):
    """NumPy's generator, but many normal draws come by Box and Muller's method, in vectors, from a drawn seed."""

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        count = 0 if size is None else size if isinstance(size, int) else int(np.prod(size))
        if count < FEWEST or dtype is not np.float64 or out is not None:
            return super().standard_normal(size, dtype, out)
        draws = np.empty(count + count % 2)
        _fill(draws, int(self.random() * 2**53))
        return draws[:count].reshape(size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        shape = np.broadcast(loc, scale).shape if size is None else size
        if (shape if isinstance(shape, int) else np.prod(shape)) < FEWEST or np.less(scale, 0).any():
            return super().normal(loc, scale, size)
        draws = self.standard_normal(shape)
        draws *= scale
        draws += loc
        return draws


def generator(rng: Seed) -> VectorGenerator:
    """It shares its state with a generator that is given."""
    return VectorGenerator(np.random.default_rng(rng).bit_generator)


@kernel
def _fill(draws: Floats, seed: int) -> None:
    """With an even number of independent standard normal draws."""
    for i in range(len(draws)):
        draws[i] = uniform(seed, 0, i)
    one, other = draws[: len(draws) // 2], draws[len(draws) // 2 :]
    for i in range(len(one)):
        radius, half = math.sqrt(-2 * log(one[i])), math.pi * (other[i] - 0.5)
        sine = cosine = 0.0
        for k in range(len(_SINE)):
            sine, cosine = fused(sine, half * half, _SINE[k]), fused(cosine, half * half, _COSINE[k])
        sine *= half
        one[i], other[i] = radius * (2 * sine * cosine), radius * (cosine * cosine - sine * sine)
