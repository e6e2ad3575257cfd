"""DQNs that come and go one by one, as natural selection needs them."""

from dataclasses import replace
from typing import Any

import numpy as np

from rlmg_agents.dqn.population import DQNs
from rlmg_agents.learners import Snapshot
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.rng import Purpose, derive, generator
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy import Newborn


class DQNPool(DQNs):
    """A `PolicyPool` in one set of kernels. Every slot has the capacity of the ``largest`` DQN."""

    def __init__(self, largest: Any, seats: Seats) -> None:
        super().__init__([largest.model_copy(update={"shared": False})], seats, mask_diverged=True)
        self._schedules = np.zeros((4, seats.shape[1]))
        """Each one's first epsilon, its decay, its least value, and the tick of its birth."""

    def replace_agent(self, newborn: Newborn) -> None:
        _, agent, parent, learner, key = newborn
        assert key is not None
        self.configs[agent], policy = learner, self._policies[agent]
        for name, _ in self._SETTINGS:
            policy[name] = getattr(learner, name) or 0
        for name, _ in self._COUNTERS:
            policy[name] = 0
        policy["key"], policy["epsilon_decay"] = derive(key, Purpose.REPLAY)[0], 1
        minimum = min(learner.epsilon, learner.epsilon_min)
        self._schedules[:, agent] = learner.epsilon, learner.epsilon_decay, minimum, self.tick
        self._replay.forget(agent)
        self._normalizer.reset_policy(agent)
        networks: Any = self._networks
        widths = learner.widths(self._n_inputs, self._n_outputs)
        networks.reshape(agent, widths)
        weights = self._first_weights(0, widths, generator(key, Purpose.BIRTH))
        networks.restore(agent, self._with_targets(weights), 0)
        if parent is not None:
            self.inherit({agent: self.inherited_state(range(parent, parent + 1))[0]})

    def count_parameters(self, agent: int) -> int:
        return int(self.configs[agent].n_parameters(self._n_inputs, self._n_outputs))

    def act(self, observations: Array, masks: Array | None = None) -> Array:
        first, decay, minimum, born = self._schedules  # Exploration follows each one's own age.
        self._policies["epsilon"] = np.maximum(first * decay ** (self.tick - born), minimum)
        return super().act(observations, masks)

    def estimate_bytes(self, tick_count: int) -> int:
        networks: Any = self._networks
        return int(networks.store.numbers.nbytes + self._replay.estimate_bytes(tick_count))

    def snapshot_agent(self, agent: int) -> Snapshot:
        alone = self.snapshot(slice(agent, agent + 1))
        age = alone.arrays["tick"] - int(self._schedules[3, agent])
        return replace(alone, kind=DQNs._kind, arrays=alone.arrays | {"tick": age})

    def state(self) -> dict[str, Array]:
        return super().state() | {"schedules": self._schedules}

    def restore(self, state: dict[str, Array]) -> None:
        super().restore(state)
        self._schedules[:] = state["schedules"]
