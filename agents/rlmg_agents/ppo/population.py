"""A population of PPO policies."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from rlmg_agents.learners import Snapshot
from rlmg_agents.networks import gru
from rlmg_agents.networks.exploration import ChoiceState
from rlmg_agents.networks.inputs import StoredStep
from rlmg_agents.networks.perceptrons import Perceptrons, initial_weights
from rlmg_agents.networks.population import NetworkLearners
from rlmg_agents.ppo import algorithm
from rlmg_agents.ppo.distributions import create_distribution
from rlmg_agents.ppo.recurrence import RecurrentRollout
from rlmg_agents.ppo.rollout import Rollout
from rlmg_agents.ppo.updates import AutogradUpdates, CompiledUpdates, Finish
from rlmg_agents.runs.files import Record
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.stages import Phase, Stage
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.players import Seats
from rlmg_envs.core.spaces import as_finite, as_integers

_MINIBATCHES, _LEAST_BATCH, _LEAST_ROLLOUT = 8, 256, 32
_FIRST_OUTPUTS = 0.01
_SHORT_RUN_UPDATES = 4


class PPOs(NetworkLearners, kind="ppo"):
    """Each policy has an actor and a critic, and learns from its agents in every world."""

    _ROLES = "actor.", "critic."
    _SETTINGS, _COUNTERS = algorithm.SETTINGS, algorithm.COUNTERS
    _INHERITED_FIELDS = (
        *NetworkLearners._INHERITED_FIELDS,
        "n_rollouts",
        "return_mean",
        "return_variance",
    )
    _unsettled: tuple[Finish, Array] | None = None
    _is_in_first_rollout = False
    """Whether it has stored steps, and has made no update since it joined."""
    _has_updated = False
    _had_no_scale: Array | None = None

    def __init__(
        self,
        configs: Sequence[Any],
        seats: Seats,
        mask_diverged: bool = False,
        state_size: int | None = None,
        is_single_run: bool = False,
    ) -> None:
        """``state_size`` is for frozen policies, whose critic may not fit this game's state.

        With ``is_single_run``, the first `reserve_ticks` gives all the ticks that they will learn for.
        """
        self._is_single_run = is_single_run
        config, self._distribution = configs[0], create_distribution(seats)
        if config.noise_period and self._distribution.offsets is not None:
            config.refuse_unused(
                "noise_period", config.noise_period, "is for Box actions; leave it out"
            )
        self._sees_state = config.critic == "state" and state_size is None
        self.seats = seats
        self._next_state = self._state()
        self._state_size = state_size or self._next_state.shape[1]
        super().__init__(configs, seats, mask_diverged)
        self._states = np.zeros((*seats.shape, self._next_state.shape[1]), np.float32)
        policies = self._policies
        step_count = _MINIBATCHES * (config.batch_size or _LEAST_BATCH)
        tick_count = math.ceil(step_count / (seats.shape[0] * policies["n_seats"].min()))
        self._set_rollout(config.rollout or max(_LEAST_ROLLOUT, tick_count))
        policies["temperature"] = policies["return_variance"] = 1
        policies["octave_count"] = (config.noise_period or 0).bit_length()
        policies["n_outputs"] = self._n_outputs
        policies["choice_start"] = self._n_inputs + self._state_size

    def reserve_ticks(self, tick_count: int) -> None:
        """Prepare for ``tick_count`` ticks, refusing a rollout that would not fit in memory.

        A rollout that is longer than a single run is shortened.
        """
        if self._is_single_run and self.learning and not self.tick and self.rollout >= tick_count:
            if self.config.rollout:
                raise ConfigError(
                    f"rollout={self.rollout} leaves no update within the {tick_count} ticks that are "
                    "scored; lower rollout, or leave it out"
                )
            self._set_rollout(max(1, tick_count // _SHORT_RUN_UPDATES))
        if self.learning:
            _ = self._rollout, self._update

    def begin_chunk(self, tick_count: int) -> int:
        if not self.learning:
            return tick_count
        if self._rollout.is_full:  # An exception has interrupted the update.
            self._improve()
        if self._normalizer.is_active and self._had_no_scale is None:
            self._had_no_scale = self._policies["value_scale"] == 0
        return super().begin_chunk(min(tick_count, self._rollout.remaining_ticks))

    def end_chunk(self) -> None:
        self.check_divergence()
        if not self.learning:
            return
        if self._had_no_scale is not None:  # The first scale makes the returns' moments obsolete.
            has_new_scale = self._had_no_scale & (self._policies["value_scale"] > 0)
            self._policies["return_variance"][has_new_scale], self._had_no_scale = 0, None
        self._is_in_first_rollout = not self._has_updated
        if self._rollout.is_full:
            self._improve()

    def _bind_choice(self, state: ChoiceState) -> tuple[Any, tuple[Any, ...]]:
        return self._distribution.bind_choice(state)

    def _validate_actions(self, actions: Array) -> Array:
        space, offsets = self.seats.action_space, self._distribution.offsets
        if offsets is None or not space.shape:
            return super()._validate_actions(actions)
        array = as_integers("actions", self.seats.checked("actions", actions, space.shape))
        if ((array < 0) | (array >= np.diff(offsets).reshape(space.shape))).any():
            raise ValueError(f"actions hold values that are out of range; give actions in {space}")
        return array

    def _create_learning_stages(self, part: BufferSlice, step: StoredStep) -> list[Stage]:
        stages = self._distribution.create_encoding_stages(part, step.masks)
        if self._sees_state:
            readers = {Phase.ACT: self._read_state, Phase.LEARN: self._read_next_state}
            stages += [
                Stage(read, phase, owner="critic='state'") for phase, read in readers.items()
            ]
        arrays = self._states, self._next_state, self._distribution.choices
        return [*stages, self._rollout.create_stage(part, step, *arrays)]

    def _read_state(self) -> None:
        """In a turn-based game, the seats last acted in different states."""
        active = self.seats.worlds.present()
        is_acting = True if active is None else active[self.seats.index][..., None]
        np.copyto(self._states, self._state()[:, None], where=is_acting)

    def _read_next_state(self) -> None:
        self._next_state[:] = self._state()

    def freeze(self, epsilon: float | None = None) -> None:
        """Without an ``epsilon`` they go on sampling, as the best policy may well be a mixed one."""
        if self._is_in_first_rollout:
            self._improve()
        if epsilon is not None:
            super().freeze(epsilon)
        self.learning, self._policies["octave_count"] = False, 1
        self._revision += 1

    def snapshot(self, agents: slice = slice(None), memory: bool = False) -> Snapshot:
        return NetworkLearners.snapshot(self._get_trained(), agents, memory)

    def inherited_state(self, agents: range) -> list[dict[str, Array]]:
        return NetworkLearners.inherited_state(self._get_trained(), agents)

    def metrics(self) -> dict[str, float]:
        """Return the training metrics by name, as means over the last update."""
        self._settle()
        policies = self._policies[
            (self._policies["n_updates"] > 0) & (self._policies["diverged"] == 0)
        ]
        return {name: float(policies[name].mean()) for name in algorithm.METRICS if len(policies)}

    @cached_property
    def _rollout(self) -> Rollout:
        """Made when first needed, which for frozen policies is never."""
        arguments = self._policies, self._distribution, self.rollout
        if width := self.config.recurrent_width:
            return RecurrentRollout(*arguments, width)
        return Rollout(*arguments)

    @cached_property
    def _update(self) -> CompiledUpdates | AutogradUpdates:
        if isinstance(self._networks, Perceptrons):
            return CompiledUpdates(self._networks, self._policies, self._rollout)
        return AutogradUpdates(self._networks, self._policies, self._distribution)

    def _set_rollout(self, tick_count: int) -> None:
        self.rollout = tick_count
        """Ticks between updates."""
        step_counts = tick_count * self.seats.shape[0] * self._policies["n_seats"]
        default = np.maximum(-(-step_counts // _MINIBATCHES), _LEAST_BATCH)
        self._policies["batch_size"] = np.minimum(self.config.batch_size or default, step_counts)
        length = self.config.sequence_length if self.config.recurrent else 1
        self._policies["sequence_length"] = np.minimum(length, self._policies["batch_size"])

    def _get_trained(self) -> Self:
        """Return this population or, during its first rollout, a copy that has learned from that.

        The original keeps the rollout, so that taking a snapshot never changes a run.
        """
        if not self._is_in_first_rollout:
            return self
        trained = copy.deepcopy(self, {id(self.seats): self.seats})
        trained._improve()
        return trained

    def _improve(self) -> None:
        self._settle()
        policies = self._policies
        if self.config.halving:
            ageing = 1 + policies["n_rollouts"] / self.config.halving
            policies["learning_rate"] = self.config.learning_rate / ageing
        statistics = self._normalizer.statistics
        rows, orders, n_steps = self._rollout.close(self._networks, statistics, self.clock)
        self._is_in_first_rollout, self._has_updated = False, True
        n_steps *= policies["diverged"] == 0
        n_batches = -(-n_steps // policies["batch_size"])
        self._unsettled = (
            self._update(rows, orders, n_steps, n_batches),
            policies["epochs"] * n_steps,
        )
        policies["n_updates"] += policies["epochs"] * n_batches
        self.check_divergence()

    def _settle(self) -> None:
        """Finish the last update, as must happen before anything touches the critics or metrics."""
        if self._unsettled:
            finish, passes = self._unsettled
            for name, total in zip(algorithm.METRICS, finish().T, strict=True):
                np.divide(total, passes, out=self._policies[name], where=passes > 0)
            self._unsettled = None

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return vars(self)

    def _arrays_of(self, policy: int) -> dict[str, Array]:
        self._settle()
        return super()._arrays_of(policy)

    def _load(self, saved: dict[str, Array], turns: Array) -> None:
        self._settle()
        super()._load(saved, turns)

    def _state(self) -> Array:
        if not self._sees_state:
            return np.empty((self.seats.shape[0], 0), np.float32)
        state = self.seats.worlds.state()[self.seats.index[0]]
        if self._state_size not in (0, state[0].size):
            raise ConfigError(
                f"critic='state' has {self._state_size} inputs for state(), which now has "
                f"{state[0].size} values; keep its size, or use critic='observation'"
            )
        return as_finite("states", state.reshape(len(state), -1), np.float32)

    def _ends(self) -> list[tuple[tuple[int, ...], int]]:
        judged = (self._n_inputs + self._state_size,) if self._state_size else self._shape
        return [(self._shape, self._distribution.output_count), (judged, 1)]

    def _first_weights(self, role: int, widths: Sequence[int], random: Any) -> dict[str, Array]:
        """He's initialisation, but for the last layer. The actor starts close to uniform."""
        recurrent_weights = {}
        if self.config.recurrent:
            recurrent_weights, widths = (
                gru.create_initial_weights(widths[0], widths[1], random),
                widths[1:],
            )
        weights, last = initial_weights(widths, random), f"{2 * len(widths) - 4}.weight"
        gains = {last: _FIRST_OUTPUTS if role == algorithm.ACTOR else 1.0}
        return recurrent_weights | {
            name: array * gains.get(name, math.sqrt(6) if array.ndim > 1 else 0.0)
            for name, array in weights.items()
        }

    def _learnt(self, chosen: range) -> dict[str, Array]:
        self._settle()
        return super()._learnt(chosen) | {"state_size": np.array([self._state_size])}

    @classmethod
    def _for(cls, snapshot: Snapshot, configs: list[Any], seats: Seats) -> Self:
        saved = None if snapshot.learning else int(snapshot.arrays["state_size"][0])
        return cls(configs, seats, state_size=saved)

    def _kept(self) -> dict[str, Array]:
        record = Record()
        if self.learning:
            record.add("rollout", self._rollout.arrays() | {"states": self._states})
            if not self._has_updated and self._policies["n_rollouts"].any():
                record.add("rollout", {"is_first": np.ones(1, bool)})  # Loaded, or inherited.
        return record.arrays

    def _keep(self, saved: dict[str, Array], turns: Array) -> None:
        if rollout := Record(arrays=saved).part("rollout"):
            self._rollout.restore(rollout)
            self._states[:] = rollout["states"]
            self._has_updated = "is_first" not in rollout and any(self._policies["n_rollouts"])
            self._is_in_first_rollout = not (self._has_updated or self._rollout.is_empty)
