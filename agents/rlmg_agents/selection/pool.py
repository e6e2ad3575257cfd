"""The policies of one world's agents, each of which can be replaced by a newborn's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rlmg_agents.learners import Learner, Learners, Snapshot
from rlmg_agents.runs.files import Record
from rlmg_envs.base.arrays import Array
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy import Newborn, Policy, accept_masks
from rlmg_envs.core.spaces import blank_actions
from rlmg_envs.core.worlds import Transition


class PolicyPool(Policy):
    """The default pool: a population of one for each agent, made from its `Newborn.config`.

    `Learner.create_pool` may return a faster `Policy` with the same methods.
    """

    def __init__(self, seats: Seats) -> None:
        self._seats = seats
        self._members: dict[int, Learners] = {}
        self._configs: dict[int, Learner] = {}
        self._act_methods: dict[int, Callable[[Array, Array | None], Array]] = {}

    def replace_agent(self, newborn: Newborn) -> None:
        _, agent, parent, learner, key = newborn
        assert key is not None
        seat = replace(self._seats, agents=self._seats.agents[agent : agent + 1], keys=key)
        member = self._members[agent] = learner.join(seat)
        self._act_methods[agent], self._configs[agent] = accept_masks(member.act), learner
        if parent is not None:
            member.inherit({0: self._members[parent].inherited_state(range(1))[0]})

    def count_parameters(self, agent: int) -> int:
        """Return the size of the learner of ``agent``."""
        return self._configs[agent].size(self._members[agent].seats)["parameters"]

    def estimate_bytes(self, tick_count: int) -> int:
        """Return the memory that it needs in all, for a run of ``tick_count`` ticks."""
        arrays = [member.state().values() for member in list(self._members.values())[:1]]
        return self._seats.shape[1] * sum(array.nbytes for state in arrays for array in state)

    def snapshot_agent(self, agent: int) -> Snapshot:
        """Return a copy of ``agent`` as an ordinary learner."""
        return self._members[agent].snapshot()

    def act(self, observations: Array, masks: Array | None = None) -> Array:
        seats = self._seats
        actions, all_present = (
            blank_actions(seats.action_space, seats.shape),
            seats.worlds.present(),
        )
        present = seats.presence(None if all_present is None else all_present[seats.index])
        for agent in np.flatnonzero(present).tolist():
            mask = None if masks is None else masks[:, agent, None]
            actions[:, agent, None] = self._act_methods[agent](observations[:, agent, None], mask)
        return actions

    def learn(self, transition: Transition) -> None:
        for agent in np.flatnonzero(self._seats.presence(transition.present)).tolist():
            self._members[agent].learn(transition.part(np.s_[:, agent : agent + 1]))

    def state(self) -> dict[str, Array]:
        record = Record()
        for agent in sorted(self._members):
            record.add(f"agent_{agent}", self._members[agent].state())
        return record.arrays

    def restore(self, state: dict[str, Array]) -> None:
        """Load ``state``. `replace_agent` must first have recreated each agent's learner."""
        for agent, member in self._members.items():
            member.restore(Record(arrays=state).part(f"agent_{agent}"))
