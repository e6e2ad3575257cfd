"""The executor runs every stage once for each tick, world and agent, in order, however it divides them."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmg_envs.compiled import program as program_module
from rlmg_envs.compiled.program import Program
from rlmg_envs.compiled.references import Constant
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel

MODULUS = 1_000_003


class MixState(NamedTuple):
    values: np.ndarray
    salt: int
    first_world: int
    first_agent: int
    scope: int
    """0 to read an agent's own value, 1 its world's sum, and 2 the sum of all."""
    ended: np.ndarray


def mix_values(state, span):
    """No two stages commute, so any change of order shows in the result."""
    values = state.values
    if state.salt < 0:
        raise ValueError("the salt is negative")
    total = 0
    for world in range(len(values) if state.scope == 2 else 0):
        for agent in range(values.shape[1]):
            total += values[world, agent]
    for world in range(state.first_world + span.world_start, state.first_world + span.world_stop):
        if state.scope == 1:
            total = 0
            for agent in range(values.shape[1]):
                total += values[world, agent]
            state.ended[world] = total % 3 == 0
        for agent in range(
            state.first_agent + span.agent_start, state.first_agent + span.agent_stop
        ):
            values[world, agent] = (
                31 * values[world, agent] + total + state.salt + span.tick
            ) % MODULUS


class Span(NamedTuple):
    tick: int
    world_start: int
    world_stop: int
    agent_start: int
    agent_stop: int


MIX = StageKernel(mix_values)
SPLITS = Split.AGENTS, Split.WORLDS, Split.NONE


def create_stages(values, ended, specs):
    stages = []
    for salt, (scope, only_ended, half) in enumerate(specs):
        middle = values.shape[1] // 3
        agents = [range(values.shape[1]), range(middle), range(middle, values.shape[1])][half]
        agents = agents if scope == 0 and middle else range(values.shape[1])
        state = MixState(values, salt, 0, agents.start, scope, ended)
        only_ended &= scope == 0
        stages.append(Stage(MIX, Phase.STEP, state, SPLITS[scope], 50, None, agents, only_ended))
    return stages


@settings(max_examples=60)
@given(
    st.sampled_from([(1, 3), (1, 1501), (2, 700), (70, 9), (5, 1)]),
    st.lists(
        st.tuples(st.integers(0, 2), st.booleans(), st.integers(0, 2)), min_size=1, max_size=6
    ),
    st.integers(1, 3),
)
def test_executor_matches_a_plain_loop(shape, specs, tick_count):
    results = [np.arange(np.prod(shape)).reshape(shape) for _ in range(2)]
    ended = np.zeros(shape[0], bool)
    Program(create_stages(results[0], ended, specs), ended, shape[1]).run(tick_count)

    ended = np.zeros(shape[0], bool)
    for tick in range(tick_count):
        for stage in create_stages(results[1], ended, specs):
            spans = (
                [(w, w + 1) for w in np.flatnonzero(ended)] if stage.only_ended else [(0, shape[0])]
            )
            for worlds in spans:
                mix_values(stage.state, Span(tick, *worlds, 0, len(stage.agents)))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("shape", [(1, 2000), (64, 4)])
def test_exception_in_a_kernel_reaches_python(shape):
    ended = np.zeros(shape[0], bool)
    state = MixState(np.zeros(shape, np.int64), -1, 0, 0, 0, ended)
    program = Program([Stage(MIX, Phase.STEP, state, Split.AGENTS, 100)], ended, shape[1])
    with pytest.raises(ValueError, match="salt is negative"):
        program.run(10)
    assert program.is_inconsistent


def test_program_continues_from_the_python_stage_that_raised():
    values, ended, calls = np.zeros((1, 1), np.int64), np.zeros(1, bool), []

    def fail_once():
        calls.append(values.item())
        if len(calls) == 1:
            raise OSError

    kernel = Stage(MIX, Phase.STEP, MixState(values, 1, 0, 0, 0, ended))
    program = Program([kernel, Stage(fail_once, Phase.STEP), kernel], ended, 1)
    for _ in range(2):
        with suppress(OSError):
            program.run()
    assert (calls, values.item()) == ([1, 1], 32)


def test_constants_are_compiled_in_only_for_a_long_run():
    kernel, values, ended = StageKernel(mix_values), np.zeros((1, 1), np.int64), np.zeros(1, bool)

    def run_program(salt, tick_count):
        state = MixState(values, Constant(salt), 0, 0, 0, ended)
        program = Program([Stage(kernel, Phase.STEP, state, microseconds=1)], ended, 1)
        program.prepare(tick_count)
        values[:] = 0
        program.run()
        return values.item(), len(kernel._addresses)

    long_run = program_module.SPECIALIZATION_MICROSECONDS
    assert [run_program(2, 10), run_program(3, 10), run_program(4, long_run)] == [
        (2, 1),
        (3, 1),
        (4, 2),
    ]
