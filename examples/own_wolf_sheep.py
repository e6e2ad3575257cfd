"""Wolves, sheep and grass, with sheep that learn where to step and pass that on to their lambs."""

import numpy as np
from gymnasium import spaces

from rlmg_agents import QLearning, train
from rlmg_envs import PlainGame, register


@register
class WolfSheep(PlainGame):
    """A cell holds one animal. A sheep sees grass, a wolf or neither in each adjacent cell."""

    side: int = 50
    regrowth: float = 0.05
    birth_rate: float = 0.04

    observation_space, action_space = spaces.Discrete(3**4), spaces.Discrete(4)
    metric_names = ("sheep", "wolves", "grass")
    category_names = {"soil": "#eee6d3", "grass": "#a5cd8c", "sheep": "#246ab0", "wolf": "#b3261e"}
    first_wolf = property(lambda self: self.side**2 // 4)  # Also the most sheep at one time.
    species = property(lambda self: {"sheep": self.first_wolf, "wolf": self.first_wolf // 2})

    @property
    def state_space(self):
        cell_count, slot_count = self.side**2, sum(self.species.values())
        return spaces.Dict(
            grass=spaces.Box(0, 1, (cell_count,), np.int8),
            occupant=spaces.Box(-1, slot_count, (cell_count,), np.int32),
            cell=spaces.Box(0, cell_count, (slot_count,), np.int32),
            energy=spaces.Box(0, np.inf, (slot_count,), np.float64),
        )

    @property
    def next_cells(self):  # [cell, action], on a torus.
        grid = np.arange(self.side**2, dtype=np.int32).reshape(self.side, self.side)
        return np.stack([np.roll(grid, by, axis).ravel() for axis in (0, 1) for by in (1, -1)], 1)

    def start(self, state, rng):
        state.grass[:], state.occupant[:] = rng.integers(2, size=self.side**2), -1
        for agent, cell in enumerate(rng.choice(self.side**2, len(state.cell), replace=False)):
            if agent % 4:
                self.remove_agent(state, agent)
            else:
                self.place_animal(state, agent, cell, 10.0)

    def step(self, state, actions, rewards, rng):
        for agent in range(len(actions)):
            if state.alive[agent]:
                rewards[agent] = self.move_animal(state, agent, actions[agent], rng)
        for _ in range(rng.poisson(self.regrowth * self.side**2)):
            state.grass[rng.integers(len(state.grass))] = 1

    def move_animal(self, state, agent, action, rng):
        origin, meal = state.cell[agent], 0.0
        cell = self.next_cells[origin, action]
        if agent >= self.first_wolf > state.occupant[cell] >= 0:
            self.remove_agent(state, state.occupant[cell])
            meal = 20.0
        elif state.occupant[cell] >= 0:
            cell = origin
        if agent < self.first_wolf:
            state.grass[cell], meal = 0, 4.0 * state.grass[cell]
        state.occupant[origin], energy = -1, state.energy[agent] + meal - 1
        if energy <= 0:
            self.remove_agent(state, agent)
            return meal
        if cell != origin and rng.random() < self.birth_rate:
            child = self.add_agent(state, agent, inherit=True)
            if child >= 0:
                energy /= 2
                self.place_animal(state, child, origin, energy)
        self.place_animal(state, agent, cell, energy)
        return meal

    def place_animal(self, state, agent, cell, energy):
        state.occupant[cell], state.cell[agent], state.energy[agent] = agent, cell, energy

    def observe(self, state, observations):
        for sheep in range(self.first_wolf):
            if state.alive[sheep]:
                code = 0
                for cell in self.next_cells[state.cell[sheep]]:
                    has_wolf = state.occupant[cell] >= self.first_wolf
                    code = 3 * code + max(int(state.grass[cell]), 2 * int(has_wolf))
                observations[sheep] = code

    def compute_metrics(self, state, metrics):
        sheep_count = state.alive[: self.first_wolf].sum()
        metrics[:] = sheep_count, state.alive.sum() - sheep_count, state.grass.sum()

    def render_frame(self, state):
        animals = 2 + (state.occupant >= self.first_wolf)
        return np.where(state.occupant >= 0, animals, state.grass).reshape(self.side, self.side)


if __name__ == "__main__":
    training = train(WolfSheep(), {"sheep": QLearning(gamma=0.5)}, ticks=3000, seed=0, window=10)
    training.plot().savefig("wolf_sheep.png")
    training.record("wolf_sheep.gif", ticks=100)
