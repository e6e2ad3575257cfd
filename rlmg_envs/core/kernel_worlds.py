"""Worlds whose rules are compiled stages. The batch interface and a rollout run the same kernels."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.program import Program
from rlmg_envs.compiled.stages import (
    REFRESH_PHASES,
    RESET_PHASES,
    STEP_PHASES,
    Phase,
    Stage,
    select_stages,
)
from rlmg_envs.core.action_counts import create_count_stages
from rlmg_envs.core.game import GameWorlds

_LARGEST_COPY_BYTES = 50_000  # Larger observations are written straight to a new array.


class KernelWorlds(GameWorlds):
    """A subclass gives `_create_rule_stages`, which read and write ``self.buffers``.

    A further subclass that does not is stepped from Python, so that its own methods take effect.
    """

    _has_own_stages: ClassVar[bool]
    _can_redirect = True
    """Whether ``buffers.observations`` is only an output, and not also a part of the rules' state."""
    _action_totals: Array | None = None
    """``[world, action]``, for rules that need the actions counted."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._has_own_stages = "_create_rule_stages" in vars(cls)

    @abstractmethod
    def _create_rule_stages(self) -> list[Stage]:
        """The stages of a step, a reset and an observation, without the episode clock."""

    @property
    def is_compiled(self) -> bool:
        """Whether the rule stages are all there is to a step."""
        return self._has_own_stages

    @property
    def action_totals(self) -> Array | None:
        return self._action_totals if self.is_compiled else None

    def get_stages(self) -> list[Stage]:
        self.buffers.is_validated = self.is_compiled
        if not self.is_compiled:
            return super().get_stages()
        begin, finish = map(self._create_clock_stage, (Phase.RESET, Phase.STEP))
        return [begin, *self._create_rule_stages(), finish]

    def write_start(self, observations: Array) -> None:
        if not self.is_compiled:
            super().write_start(observations)

    def observe(self) -> Array:
        self._get_program("observe", self._create_observe_stages).run()
        return self.buffers.observations.copy()

    def advance(self, actions: Array) -> tuple[Array, Array]:
        if not self.is_compiled:
            return super().advance(actions)
        return self._run_step(self._get_program("step", self._create_step_stages), actions)

    def _advance(self, actions: Array) -> tuple[Array, Array]:
        program = self._get_program("rules", lambda: self._create_step_stages(with_clock=False))
        return self._run_step(program, actions)

    def _run_step(self, program: Program, actions: Array) -> tuple[Array, Array]:
        buffers = self.buffers
        buffers.actions[...] = actions
        self.state_revision += 1
        observations = buffers.observations
        if observations.nbytes <= _LARGEST_COPY_BYTES or not self._can_redirect:
            program.run()
            return observations.copy(), buffers.rewards.copy()
        # The rules leave the rows of vacant slots as they are.
        result = (np.zeros if self.refills else np.empty)(observations.shape, observations.dtype)
        program.run_into(observations, result)
        return result, buffers.rewards.copy()

    def _begin(self, keys: Array) -> Array:
        return self._run_reset(keys, np.ones(self.n_worlds, bool))

    def _begin_some(self, keys: Array, which: Array) -> Array:
        if not self._has_own_stages:
            return super()._begin_some(keys, which)
        self._run_reset(keys, which)
        return self.observe()

    def _run_reset(self, keys: Array, which: Array) -> Array:
        self.episode_keys[which], self._is_restarting[:] = keys[which], which
        self.state_revision += 1
        self._get_program("reset", self._create_reset_stages).run()
        return self.buffers.observations.copy()

    def _create_step_stages(self, with_clock: bool = True) -> list[Stage]:
        stages = self.get_stages() if with_clock else self._create_rule_stages()
        if self._action_totals is not None:
            stages += create_count_stages(self.buffers, [range(self.n_agents)], self._action_totals)
        return select_stages(stages, *STEP_PHASES)

    def _create_observe_stages(self) -> list[Stage]:
        return select_stages(self._create_rule_stages(), *REFRESH_PHASES)

    def _create_reset_stages(self) -> list[Stage]:
        stages = select_stages(self._create_rule_stages(), *RESET_PHASES)
        return [replace(stage, only_ended=True) for stage in stages]
