"""A population of DQNs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from rlmg_agents.dqn import algorithm
from rlmg_agents.dqn.replay import Replay
from rlmg_agents.dqn.updates import AutogradUpdates, CompiledUpdates
from rlmg_agents.learners import Snapshot
from rlmg_agents.networks.inputs import StoredStep
from rlmg_agents.networks.perceptrons import Perceptrons
from rlmg_agents.networks.population import NetworkLearners
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.atomics import LINE
from rlmg_envs.compiled.lanes import padded
from rlmg_envs.compiled.stages import Stage
from rlmg_envs.compiled.threads import MAX_THREADS
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.players import Seats


class DQNs(NetworkLearners, kind="dqn"):
    """Each has a network and a memory, controls its agents in every world, and learns every tick."""

    _HAS_TARGETS = _OUTPUTS_VALUES = True
    _SETTINGS, _COUNTERS = algorithm.SETTINGS, algorithm.COUNTERS

    def __init__(self, configs: Sequence[Any], seats: Seats, mask_diverged: bool = False) -> None:
        """`NetworkLearners` assigns ``configs`` to the agents in ``seats``.

        With ``mask_diverged``, a network that diverges is masked instead of raising an error.
        """
        super().__init__(configs, seats, mask_diverged)
        self._replay = Replay(self._policies, seats.shape, self._n_inputs)
        updates = CompiledUpdates if isinstance(self._networks, Perceptrons) else AutogradUpdates
        networks: Any = self._networks
        self._update = updates(networks, self._policies, self._n_inputs, seats.n_actions)

    def values(self, observations: Array) -> Array:
        """Return the Q-values ``[world, agent, action]`` of ``observations``, in units of reward."""
        outputs, agents = self._outputs(observations), self._policies[self._owners, None]
        if not self._normalizer.is_active:
            return outputs
        return np.asarray(agents["value_offset"] + agents["value_scale"] * outputs)

    @property
    def kernel_revision(self) -> int:  # type: ignore[override]
        return super().kernel_revision + self._replay.revision

    def reserve_ticks(self, tick_count: int) -> None:
        if not self.learning:
            return
        agents = self._policies
        needed = self.seats.shape[0] * agents["n_seats"] * agents["n_step"]
        if (short := np.flatnonzero(agents["memory_size"] < needed)).size:
            config = self.configs[short[0]]
            raise ConfigError(
                f"memory_size={config.memory_size} cannot hold n_step={config.n_step} ticks of all "
                f"worlds and agents; give at least {needed[short[0]]}"
            )
        self._replay.reserve_ticks(tick_count)

    def begin_chunk(self, tick_count: int) -> int:
        if self.learning:
            self._replay.reserve_ticks(tick_count)
        return super().begin_chunk(tick_count)

    def _create_learning_stages(self, part: BufferSlice, step: StoredStep) -> list[Stage]:
        replay, queue = self._replay, np.zeros(MAX_THREADS * LINE, np.int64)
        storage = replay.create_stage(part, step, self.seats.n_actions, queue)
        stores = replay.memory, replay.forbidden, self._normalizer.statistics
        return [storage, self._update.create_stage(stores, queue)]

    def metrics(self) -> dict[str, float]:
        """Return the mean loss and Q-value of the actions taken, over about the last 100 batches."""
        agents = self._policies[self._policies["diverged"] == 0]
        if not (n_updates := agents["recent_updates"].sum()):
            return {}
        return {
            "loss": float(agents["recent_loss"].sum() / n_updates),
            "q_value": float(agents["recent_value"].sum() / n_updates),
        }

    @classmethod
    def load_snapshot(cls, snapshot: Snapshot, seats: Seats) -> Self:
        options = [{"kind": "DQN", **saved} for saved in snapshot.options]  # Format 1 named none.
        unneeded = () if snapshot.learning else ("memory",)
        arrays = {n: a for n, a in snapshot.arrays.items() if not n.startswith(unneeded)}
        return super().load_snapshot(replace(snapshot, options=options, arrays=arrays), seats)

    def _ends(self) -> list[tuple[tuple[int, ...], int]]:
        return [(self._shape, self.seats.n_actions)]

    def _batch_rows(self) -> int:
        return int(
            padded(self._policies["batch_size"].max()) * (1 + self._policies["residual"].max())
        )

    def _kept(self) -> dict[str, Array]:
        return self._replay.arrays(range(len(self.configs)))

    def _memories(self, chosen: range) -> dict[str, Array]:
        return {name: np.copy(view) for name, view in self._replay.arrays(chosen).items()}

    def _keep(self, saved: dict[str, Array], turns: Array) -> None:
        self._replay.restore(saved, turns)
