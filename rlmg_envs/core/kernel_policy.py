"""Policies whose work is compiled stages. A rollout and a direct call run the same kernels."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.program import Program
from rlmg_envs.compiled.stages import Phase, Stage, select_stages
from rlmg_envs.core.buffers import BufferSlice, StepBuffers, Transition
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy import Policy
from rlmg_envs.core.spaces import as_finite, as_indices


class KernelPolicy(Policy):
    """A subclass gives `create_kernel_stages`. One that overrides `act` or `learn` is called from Python."""

    _overrides_kernels: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._overrides_kernels |= bool(vars(cls).keys() & {"act", "learn"})

    def __init__(self, config: Any, seats: Seats) -> None:
        self.config, self.seats = config, seats
        self.clock = np.zeros(1, np.int64)
        """``[1]``: the ticks that it has played."""
        self._direct_parts: dict[bool, BufferSlice] = {}
        self._direct_programs: dict[bool, tuple[int, list[Program | None]]] = {}

    @abstractmethod
    def create_kernel_stages(self, part: BufferSlice) -> list[Stage]:
        """Return its stages for a tick of ``part``.

        One `Phase.ACT` stage must advance `clock`, if that is used.
        """

    @property
    def tick(self) -> int:
        """The ticks that it has played."""
        return int(self.clock[0])

    @property
    def display_name(self) -> str:
        return type(self.config).__name__

    def get_stages(self, part: BufferSlice) -> list[Stage]:
        """Return the stages that act and learn for the buffer slice ``part``."""
        # In any other environment, `act` and `learn` validate what the kernels are given.
        is_own = part.environment in (None, self.seats.worlds) and part.shape == self.seats.shape
        is_own &= part.environment is None or part.index == self.seats.index
        if is_own and not self._overrides_kernels:
            return self.create_kernel_stages(part)
        return super().get_stages(part)

    def act(self, observations: Array, masks: Array | None = None) -> Array:
        """Return actions ``[world, agent, ...]`` for ``observations``, as ``masks`` allow."""
        buffers, (act, _, _) = self._get_direct_programs(masks is not None)
        buffers.write_observations(observations)
        buffers.write_masks(masks)
        act.run()
        self.check_divergence()
        return buffers.actions.copy()

    def learn(self, transition: Transition) -> None:
        """Update the policy from one step's ``transition``, unless it is frozen."""
        if not self.learning:
            return
        has_masks = not (transition.masks is transition.next_masks is None)
        act = self._get_direct_programs(has_masks)[1][0]
        act.advance_clocks(-1)  # The transition belongs to the tick in which it acted.
        try:
            self.begin_chunk(1)
            buffers, (_, recall, learn) = self._get_direct_programs(has_masks)
            buffers.actions[...] = self._validate_actions(transition.actions)
            buffers.write_observations(transition.observations)
            buffers.write_masks(transition.masks)
            recall.run()
            buffers.write_outcome(transition)
            learn.run()
        finally:
            act.advance_clocks(1)
        self.end_chunk()

    def check_divergence(self) -> None:
        """Raise any error that its kernels have flagged."""

    def end_chunk(self) -> None:
        self.check_divergence()

    def state(self) -> dict[str, Array]:
        return {"tick": self.clock}

    def restore(self, state: dict[str, Array]) -> None:
        self.clock[:] = state["tick"]

    def _validate_actions(self, actions: Array) -> Array:
        space = self.seats.action_space
        array = self.seats.checked("actions", actions, space.shape or ())
        if isinstance(space, spaces.Box):
            return as_finite("actions", array)
        return as_indices("actions", array, self.seats.n_actions)

    def _get_direct_part(self, has_masks: bool) -> BufferSlice:
        """Return separate buffers, for calls from outside a rollout."""
        if has_masks not in self._direct_parts:
            seats = self.seats
            both_spaces = seats.observation_space, seats.action_space
            buffers = StepBuffers.allocate(seats.shape, *both_spaces, has_absences=True)
            if has_masks:
                buffers.allocate_masks([seats.n_actions] * seats.shape[1])
            self._direct_parts[has_masks] = BufferSlice.create_whole(buffers)
        return self._direct_parts[has_masks]

    def _get_direct_programs(self, has_masks: bool) -> tuple[StepBuffers, list[Any]]:
        part = self._get_direct_part(has_masks)
        revision, programs = self._direct_programs.get(has_masks, (-1, [None]))
        if revision != self.kernel_revision or programs[0] is None:
            stages = self.create_kernel_stages(part)
            programs = [
                Program(select_stages(stages, *phases), part.buffers.ended, part.shape[1])
                for phases in (
                    (Phase.OBSERVE, Phase.ACT),
                    (Phase.OBSERVE, Phase.RECALL),
                    (Phase.REWARD, Phase.OBSERVE, Phase.LEARN),
                )
            ]
            self._direct_programs[has_masks] = self.kernel_revision, programs
        for program in filter(None, programs):
            program.discard_tick()  # After an error, a direct call starts again.
        return part.buffers, programs
