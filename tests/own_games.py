"""Games that use the named state, roles, births, graphs and metrics of `PlainGame`, for the tests."""

import numpy as np
from gymnasium import spaces

from rlmg_envs import GraphGame, PlainGame, register


class Voters(GraphGame):
    """A player earns the weight of its neighbours that act alike. Unanimity ends the episode."""

    state_space = property(
        lambda self: spaces.Dict(
            opinions=spaces.Box(0, 1, (self.n_agents,), np.int64),
            size=spaces.Box(0, np.inf, (1,), np.float64),
        )
    )
    observation_space = action_space = spaces.Discrete(2)
    action_names = ("no", "yes")
    metric_names = ("support", "odd_support")

    def start(self, state, rng):
        state.opinions[:] = rng.integers(2, size=self.n_agents)

    def step(self, state, actions, rewards, rng):
        state.opinions[:] = actions
        state.size[0] += 1
        for agent in range(self.n_agents):
            rewards[agent] = self.sum_agreement(actions, agent)
        return self.count_support(state) % self.n_agents == 0

    def observe(self, state, observations):
        observations[:] = state.opinions

    def compute_metrics(self, state, metrics):
        metrics[0] = self.count_support(state) / self.n_agents
        metrics[1] = metrics[0] if state.size[0] % 2 else np.nan

    def sum_agreement(self, actions, agent):
        total, weights = 0.0, self.get_edge_weights(agent)
        for index, neighbor in enumerate(self.get_neighbors(agent)):
            total += weights[index] * (actions[neighbor] == actions[agent])
        return total

    @staticmethod
    def count_support(state):
        count = 0
        for opinion in state.opinions:
            count += opinion
        return count


@register
class Cells(PlainGame):
    """A cell rests, divides or dies as it chooses. It may divide from age 1, and dies at age 5."""

    inherit: bool = False

    species = {"red": 6, "blue": 4}
    state_space = spaces.Dict(ages=spaces.Box(0, 5, (10,), np.int8))
    observation_space = {"red": spaces.Discrete(6), "blue": spaces.Discrete(7)}
    action_space = {"red": spaces.Discrete(3), "blue": spaces.Discrete(2)}
    action_names = {"red": ("rest", "divide", "die"), "blue": ("rest", "divide")}
    metric_names = ("count",)
    category_names = ("vacant", "alive")

    def start(self, state, rng):
        for agent in range(10):
            if agent % 6 > 1:
                self.remove_agent(state, agent)

    def step(self, state, actions, rewards, rng):
        for agent in range(10):
            rewards[agent] = 1 + actions[agent] - state.upkeep[agent]
            if state.alive[agent]:
                state.ages[agent] += 1
                if actions[agent] == 1:
                    child = self.add_agent(state, agent, self.inherit)
                    if child >= 0:
                        state.ages[child] = 0
                if actions[agent] == 2 or state.ages[agent] == 5:
                    self.remove_agent(state, agent)

    def observe(self, state, observations):
        observations[:] = state.ages

    def compute_action_masks(self, state, masks):
        for agent in range(10):
            masks[agent, 1] = state.ages[agent] > 0

    def compute_metrics(self, state, metrics):
        for is_alive in state.alive:
            metrics[0] += is_alive

    def render_frame(self, state):
        return state.alive.reshape(2, 5)


@register
class Market(PlainGame):
    """Roles whose spaces have different shapes. Each is paid its action, and observes it next."""

    species = {"buyer": 2, "seller": 1, "maker": 1}
    state_space = spaces.Box(0, 4, (4, 2), np.float32)
    observation_space = {
        "buyer": spaces.Discrete(3),
        "seller": spaces.Box(0, 1, (1,), np.float32),
        "maker": spaces.MultiDiscrete([2, 5]),
    }
    action_space = observation_space

    def start(self, state, rng):
        pass

    def step(self, state, actions, rewards, rng):
        for agent in range(4):
            state[agent, 0], state[agent, 1] = actions[agent, 0], actions[agent, 1]
            rewards[agent] = actions[agent, 0] + actions[agent, 1]

    def observe(self, state, observations):
        for agent in range(4):
            observations[agent, 0], observations[agent, 1] = state[agent, 0], state[agent, 1]
