import numpy as np
import pytest

from jindex._parse.tracers import STORED
from jindex._plan.costs import CPU

FENCE = "optimization_barrier" if CPU.fence == "barrier" else STORED
RNG = np.random.default_rng(0)
X = RNG.integers(0, 9, (80, 1024)).astype(np.float32)
COLUMNS = RNG.integers(-1024, 1024, 130).astype(np.int32)


def numbered(shape):
    return (np.arange(np.prod(shape)) % 7).astype(np.float32).reshape(shape)


needs_barriers = pytest.mark.skipif(CPU.fence != "barrier", reason="older XLA drops barriers")
