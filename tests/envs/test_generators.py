"""The generators of many worlds, against NumPy's own seeding."""

import numpy as np

from rlmg_envs.compiled.rng import derive
from rlmg_envs.core.generators import create_generators


def test_generators_equal_default_rng():
    keys = np.array([0, 1, 2**32 - 1, 2**32, 2**64 - 1], np.uint64)
    for path in (), (1, 5):
        expected = [np.random.default_rng(seed) for seed in derive(keys, *path).tolist()]
        states = [rng.bit_generator.state for rng in create_generators(keys, *path)]
        assert states == [rng.bit_generator.state for rng in expected]
