"""Peers in C and C++, from the directory in ``$BUILDS``; docs/speed.md says what it holds."""

import importlib
import itertools
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from timing import Timing, best, rate

N_AGENTS, N_GOALS, N_CORES = 20, 4, 2


def _time_target_process(directory: str, n_worlds: int) -> Timing:
    sys.path.insert(0, directory)
    binding = importlib.import_module("binding")
    shape = (n_worlds, N_AGENTS)
    observations = np.zeros((*shape, 2 * (N_AGENTS + N_GOALS) + 4), np.float32)
    actions, rewards = np.zeros((*shape, 2), np.int32), np.zeros(shape, np.float32)
    buffers = (observations, actions, rewards, np.zeros(shape, bool), np.zeros(shape, bool))
    size = {"width": 1080, "height": 720, "num_agents": N_AGENTS, "num_goals": N_GOALS}
    worlds = binding.vectorize(
        *(
            binding.env_init(*(buffer[world] for buffer in buffers), world, **size)
            for world in range(n_worlds)
        )
    )
    binding.vec_reset(worlds, 0)
    script = itertools.cycle(
        np.random.default_rng(0).integers((9, 5), size=(16, *shape, 2), dtype=np.int32)
    )

    def step() -> None:
        actions[:] = next(script)
        binding.vec_step(worlds)

    timing = rate(step, n_worlds * N_AGENTS)
    assert observations.any()
    return timing


def target(build: str, n_worlds: int) -> Timing:
    """Return the rate of ``n_worlds`` of PufferLib's ``target``, compiled in the subdirectory ``build``.

    One process runs on each core and their rates are summed, so they never synchronize. They reuse
    their output buffers and validate no actions.
    """
    directory = str(Path(os.environ["BUILDS"], build))
    with ProcessPoolExecutor(N_CORES) as pool:
        timings = list(
            pool.map(_time_target_process, [directory] * N_CORES, [n_worlds // N_CORES] * N_CORES)
        )
    return timings[0] | {"rate": sum(timing["rate"] for timing in timings)}


def softmax() -> Timing:
    """Return the rate of Zheng et al.'s program, which plays 101 players for 100,000 rounds."""
    program = Path(os.environ["BUILDS"], "MG")
    return rate(lambda: subprocess.run(program, check=True, capture_output=True), 101 * 100_000)


def _time_rltools_ppo(n_threads: int) -> Timing:
    os.environ["OPENBLAS_NUM_THREADS"] = str(n_threads)
    import rltools

    training = rltools.PPO(
        {"path": os.environ["BUILDS"]},
        enable_evaluation=False,
        force_blas=True,  # Without one it is eight times slower.
        N_ENVIRONMENTS=256,
        ON_POLICY_RUNNER_STEPS_PER_ENV=32,
        N_EPOCHS=4,
        BATCH_SIZE=1024,
        STEP_LIMIT=10**6,
    ).State(0)
    return rate(training.step, 8192)


def ppo() -> Timing:
    """Return the rate of RLtools on its own pendulum, with the faster of one and two threads."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return best(*pool.map(_time_rltools_ppo, range(1, N_CORES + 1)))
