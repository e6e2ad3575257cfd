"""The stages that turn the step buffers into a network's float32 inputs."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlmg_agents.networks import normalization
from rlmg_agents.networks.memory import EpisodeMemory
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import aligned_zeros
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.encoders import DiscreteEncoder
from rlmg_envs.core.spaces import are_finite, as_finite


class StoredStep(NamedTuple):
    """A step as it is stored. The arrays from `rewards` on are flattened parts of step buffers."""

    observations: Array
    """``[world, agent, input]``, relative to the origin of any statistics."""
    next_observations: Array
    stride: int
    rewards: Array
    terminated: Array
    truncated: Array
    present: Array
    masks: Array
    """Empty where every action is allowed."""


class _ReadState(NamedTuple):
    source: Array
    stride: int
    is_one_hot: bool
    target: Array
    """``[world, agent, input]``"""


@StageKernel
def _read_observations(state: _ReadState, span: Span) -> None:
    source, target, (_, agent_count, input_count) = state.source, state.target, state.target.shape
    for world in range(span.world_start, span.world_stop):
        row, first = world * state.stride, world * agent_count * input_count
        if state.is_one_hot:
            for agent in range(span.agent_start, span.agent_stop):
                for column in range(input_count):
                    is_set = get(source, row + agent) == column
                    put(target, first + agent * input_count + column, is_set)
        else:
            for index in range(span.agent_start * input_count, span.agent_stop * input_count):
                put(target, first + index, get(source, row * input_count + index))


class NetworkInputs:
    """The inputs of the ``[world, agent]`` in ``shape``, each of ``input_count`` values from ``space``."""

    def __init__(
        self,
        space: spaces.Space[Any],
        shape: tuple[int, int],
        input_count: int,
        normalizer: normalization.Normalizer,
        memory: EpisodeMemory | None,
    ) -> None:
        self.memory = memory
        self._space, self._normalizer, self._shape = space, normalizer, (*shape, input_count)
        self._stored = [aligned_zeros(self._shape, np.float32) for _ in range(2)]
        self._exact: list[Array] = []
        """With statistics, the float64 observations before and after a step."""

    def create_stages(
        self, part: BufferSlice, states: Array | None
    ) -> tuple[Array, StoredStep, list[Stage]]:
        """The inputs to act on, the step to store, and the stages that fill both from ``part``.

        ``states[world, agent, :]`` is what a critic sees besides; None if nothing is to be learnt.
        """
        buffers, normalizer = part.buffers, self._normalizer
        source, stride, stages = self._bind_observations(part)
        if normalizer.is_active and not self._exact:
            self._exact = [np.zeros(self._shape) for _ in range(2)]
        before, after = self._exact if normalizer.is_active else self._stored
        targets = {Phase.RECALL: before, Phase.ACT: before}
        has_outcomes = states is not None or part.environment is not None
        if states is not None or (self.memory and has_outcomes):
            targets[Phase.LEARN] = after
        for phase, target in targets.items():
            observations = self.memory.observations if self.memory else target
            state = _ReadState(
                source, stride, isinstance(self._space, spaces.Discrete), observations
            )
            stages.append(part.create_stage(_read_observations, phase, state, self._shape[2] / 8))
            if self.memory:
                stages.append(self.memory.create_stage(part, phase, target, has_outcomes))

        arrays = buffers.rewards, buffers.terminated, buffers.truncated, buffers.present
        masks = np.zeros((0, 0), bool) if buffers.masks is None else part.flatten(buffers.masks)
        step = StoredStep(*self._stored, part.stride, *map(part.flatten, arrays), masks)  # type: ignore[call-arg, arg-type]
        if not normalizer.is_active:
            return before, step, stages

        inputs = aligned_zeros(self._shape, np.float32)
        standardizing = normalizer.create_input_state(before, inputs)
        cost = self._shape[2]
        stages.append(
            part.create_stage(normalization.standardize_inputs, Phase.ACT, standardizing, cost)
        )
        if states is not None:
            raw_rewards, step = step.rewards, step._replace(rewards=np.zeros(len(step.rewards)))
            update = normalizer.create_step_state(before, after, states, raw_rewards, step)
            stages.append(
                part.create_stage(normalization.add_step, Phase.LEARN, update, 5 * cost, Split.NONE)
            )
        return inputs, step, stages

    def _bind_observations(self, part: BufferSlice) -> tuple[Array, int, list[Stage]]:
        """A flat array of valid observations, its stride in agents, and any stages that check them."""
        if isinstance(self._space, spaces.Discrete):
            encoded, stages = DiscreteEncoder(self._space).bind(part, 0)
            return encoded.values, encoded.stride, stages
        observations = part.buffers.observations
        source = part.flatten(observations).reshape(-1)
        if part.buffers.is_validated or observations.dtype.kind != "f":
            return source, part.stride, []

        def check_observations() -> None:
            if not are_finite(source):  # It may include other agents' observations.
                as_finite("observations", observations[part.index], np.float64)

        return source, part.stride, [Stage(check_observations, Phase.OBSERVE, owner=part.owner)]
