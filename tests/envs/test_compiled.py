"""The building blocks of the kernels: lanes, random numbers, the matrix product and the cache."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rlmg_envs
from rlmg_envs import MinorityGame, Random, Seats
from rlmg_envs.compiled import functions, matmul, rng
from rlmg_envs.compiled.jit import kernel
from rlmg_envs.compiled.lanes import lane_numbers, padded
from rlmg_envs.compiled.memory import load, load_first, store, store_chosen, store_first, transpose
from rlmg_envs.compiled.threads import claim, in_parallel


def test_draws_are_splitmix64s_published_outputs():
    outputs = rng.derive(np.array([1234567], np.uint64), np.arange(3))
    assert outputs.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_scalar_lane_and_numpy_draws_agree():
    @numba.njit
    def both(key, scalars, lanes):
        for index in range(16):
            scalars[index] = rng.draw(key, 5 + index)
        store(lanes, 0, rng.draw_block(lane_numbers(), key, 5))

    scalars, lanes, key = np.zeros(16, np.uint64), np.zeros(16, np.uint64), np.uint64(2**63 + 9)
    both(key, scalars, lanes)
    assert scalars.tolist() == lanes.tolist() == rng.derive(key[None], np.arange(5, 21)).tolist()


def test_streams_of_neighbouring_seeds_worlds_and_purposes_are_uniform_and_uncorrelated():
    keys = np.concatenate([rng.world_keys(seed, 3) for seed in range(3)])
    keys = np.concatenate([rng.derive(keys, purpose) for purpose in rng.Purpose])
    draws = rng.derive(keys[:, None], np.arange(20_000))
    halves = np.concatenate([draws >> np.uint64(32), draws & np.uint64(2**32 - 1)]) / 2**32
    assert len(np.unique(draws)) == draws.size
    assert min(stats.kstest(stream, "uniform").pvalue for stream in halves) > 1e-4
    lagged = np.concatenate([halves[:, 1:], halves[:, :-1]])
    assert np.abs(np.corrcoef(lagged) - np.eye(len(lagged))).max() < 5 / 20_000**0.5


def test_choices_are_independent_across_ticks_and_players():
    worlds = MinorityGame(n_agents=40).worlds()
    observations = worlds.reset(0)
    population = Random().join(Seats(worlds, range(40), worlds.keys))
    choices = np.array([population.act(observations)[0] for _ in range(4000)])
    pairs = [(choices[:, a], choices[:, b]) for a, b in combinations(range(40), 2)]
    pairs += [(choices[1:, a], choices[:-1, b]) for a in range(40) for b in range(40)]
    assert max(abs(np.mean(a == b) - 0.5) for a, b in pairs) < 5 * 0.5 / 4000**0.5


@numba.njit
def _copy_some(source, target, count):
    store_first(target, 0, count, load_first(source, 0, count) + 1)


@pytest.mark.parametrize("count", [0, 1, 15, 16, 40])
def test_partial_loads_and_stores_stop_at_the_count(count):
    target = np.zeros(20, np.int32)
    _copy_some(np.arange(20.0), target, count)
    assert target.tolist() == [n + 1 if n < min(count, 16) else 0 for n in range(20)]


@numba.njit
def _choose_some(source, target, chosen):
    store_chosen(target, 1, chosen, load(source, 0))


@given(st.integers(0, 2**16 - 1))
def test_chosen_lanes_are_stored_side_by_side(chosen):
    target, expected = np.full(17, -1, np.float32), [n for n in range(16) if chosen >> n & 1]
    _choose_some(np.arange(16, dtype=np.float32), target, chosen)
    assert target[: 1 + len(expected)].tolist() == [-1, *expected]


def test_exp_and_bearing_keep_their_stated_precision():
    @numba.njit
    def apply(powers, x, y):
        for offset in range(0, len(x), 16):
            store(powers, offset, functions.exp(load(powers, offset)))
            store(x, offset, functions.bearing(load(x, offset), load(y, offset)))

    random = np.random.default_rng(0)
    powers, (x, y) = random.uniform(-699, 699, 16_000), random.normal(size=(2, 16_000)).astype("f4")
    x[:3], y[:3] = (0, 0, -1), (0, 2, 0)
    expected = np.exp(powers), np.arctan2(y, x, dtype=float)
    apply(powers, x, y)
    np.testing.assert_allclose(powers, expected[0], rtol=1e-11)
    np.testing.assert_allclose(x, expected[1], atol=5e-7, rtol=0)


@kernel
def call_multiply(*arguments):
    matmul.multiply(*arguments)


def test_a_kernel_aligns_its_stack():
    @kernel
    def double(values):
        store(values, 0, load(values, 0) * 2)

    double(np.zeros(16))
    assert "alignstack" in double.inspect_llvm(double.signatures[0])


def test_transpose():
    source, target = np.arange(16.0 * 11).reshape(16, 11), np.zeros((8, 16))
    numba.njit(lambda a, b: transpose(a, lane_numbers() * 11 + 2, b, 0, 16))(source, target)
    np.testing.assert_array_equal(target, source[:, 2:10].T)


def test_bounds_checks_cover_lanes():
    with pytest.raises(IndexError):
        numba.njit(boundscheck=True)(lambda a: store(a, 0, load(a, 5)))(np.zeros(20))


@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 150), st.integers(1, 20)),
    density=st.sampled_from([0, 0.05, 0.5, 1]),
    transposed=st.booleans(),
    ending=st.integers(0, 3),
)
def test_the_matrix_product_matches_numpy(shape, density, transposed, ending):
    (n_rows, depth, n_vectors), random = shape, np.random.default_rng(shape)
    height, length, width = padded(n_rows), padded(depth), 16 * n_vectors
    left, right, out = (
        random.normal(size=size).astype("f4")
        for size in ((height, length), (depth + 1, width), (height, width))
    )
    left *= random.random(left.shape) < density
    product = left[:n_rows, :depth] @ right[:-1]
    biased = product + right[-1]
    expected = [product, product + out[:n_rows], biased, np.maximum(biased, 0)][ending]
    left[n_rows:] = left[:, depth:] = np.nan  # Whatever lies in the padding must not count.
    operand = (left.T.ravel(), 1, height) if transposed else (left.ravel(), length, 1)
    call_multiply(*operand, right.ravel(), out.ravel(), (n_rows, depth, width), ending)
    np.testing.assert_allclose(out[:n_rows], expected, atol=1e-4)


@pytest.mark.integration
def test_an_edit_in_another_file_or_a_damaged_cache_compiles_again(tmp_path):
    shutil.copytree(Path(rlmg_envs.__file__).parent, tmp_path / "rlmg_envs")
    script = (
        "import numba; numba.config.CACHE_DIR = 'cache'\n"
        "from rlmg_envs import *\n"
        "worlds = MinorityGame().worlds(); seen = worlds.reset(0)\n"
        "print(Random().join(Seats(worlds, range(101), worlds.keys)).act(seen).sum())"
    )

    def run():
        return int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))

    first = run()
    assert first > 0
    for length in 0, 100:  # Damaged files are compiled again.
        damaged = list((tmp_path / "cache").rglob("*_act*.nbc"))
        for path in damaged:
            path.write_bytes(path.read_bytes()[:length])
        assert run() == first
        assert min(path.stat().st_size for path in damaged) > length
    helper = tmp_path / "rlmg_envs/compiled/rng.py"
    helper.write_text(helper.read_text().replace("* limit) >>", "* limit * 0) >>"))
    assert run() == 0


def test_each_task_runs_once_when_threads_share_the_pool():
    @kernel
    def count(queue, thread, scratch, done):
        task = claim(queue, thread, len(done))
        while task >= 0:
            done[task] += 1
            task = claim(queue, thread, len(done))

    def calls(n_tasks):
        done = np.zeros(n_tasks, np.int64)
        for _ in range(300):
            in_parallel(count, [0, 1, 2], done)
        return set(done.tolist())

    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(calls, [1, 100, 10_000])) == [{300}] * 3


def test_a_helpers_error_reaches_the_caller():
    has_begun = threading.Event()

    def work(queue, thread, scratch):
        if thread:
            has_begun.set()
            raise KeyError("from a helper")
        has_begun.wait(60)

    with pytest.raises(KeyError, match="from a helper"):
        in_parallel(work, [0, 1])


def test_more_threads_than_cores_change_nothing():
    script = """
import numpy as np
from rlmg_agents import *
from rlmg_envs import *
from rlmg_envs.compiled.threads import thread_limit

def outcome(n_threads):
    with thread_limit(n_threads):
        return (
            simulate(MinorityGame(n_agents=20_001), QLearning(), 300, seed=0).attendance,
            train(MinorityGame(), QLearning(), 100, seed=0, n_worlds=37).totals(),
            train(PredatorPrey(), {"hawk": DQN()}, 10, seed=0, n_worlds=600).population().weights(9),
        )

for n_threads in 3, 7:
    np.testing.assert_equal(outcome(n_threads), outcome(1))
"""
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"NUMBA_NUM_THREADS": "7"}, check=True
    )
