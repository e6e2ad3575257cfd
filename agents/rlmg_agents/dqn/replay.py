"""The replay memories of a population: their growth, and their way into a file and back."""

import numpy as np

from rlmg_agents.dqn.algorithm import EXTRAS, ReplayState, store_transitions
from rlmg_agents.networks.inputs import StoredStep
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.limits import memory_left, require_memory
from rlmg_envs.compiled.stages import Phase, Split, Stage
from rlmg_envs.core.buffers import BufferSlice

_FIRST_ROWS = 1024


class Replay:
    """A ring of rows for each agent, as `algorithm` describes."""

    def __init__(self, agents: Array, seats: tuple[int, int], n_inputs: int) -> None:
        self._agents = agents
        self.memory = np.zeros((len(agents), 0, 2 * n_inputs + EXTRAS), np.float32)
        self.forbidden = np.zeros((len(agents), 0, 0), bool)
        self.latest = np.full(seats, -1)
        self._rows_a_tick = seats[0] * int(agents["n_seats"].max())
        self._most_rows = int(agents["memory_size"].max())
        self.revision = 0
        """Rises whenever an array is replaced."""

    def reserve_ticks(self, tick_count: int) -> None:
        """Allocate the rows that ``tick_count`` more ticks can fill, or refuse."""
        capacity = self.memory.shape[1]
        if capacity == self._most_rows:
            return
        stored_count = int(self._agents["n_stored"].max())
        row_count = min(stored_count + tick_count * self._rows_a_tick, self._most_rows)
        if row_count > capacity:
            self._grow(row_count)
            # Pages count as taken only once written, and another population's check must see them.
            self.memory[:, capacity:row_count] = 0

    def estimate_bytes(self, tick_count: int) -> int:
        """The size of the memories after their first ``tick_count`` ticks."""
        row_count = min(max(tick_count * self._rows_a_tick, _FIRST_ROWS), self._most_rows)
        return 4 * len(self.memory) * row_count * int(self.memory.shape[2])

    def create_stage(
        self, part: BufferSlice, step: StoredStep, action_count: int, queue: Array
    ) -> Stage:
        """The stage that stores ``step``, and clears ``queue``."""
        if step.masks.size and not self.forbidden.shape[2]:
            shape = *self.memory.shape[:2], action_count
            self.forbidden, self.revision = np.zeros(shape, bool), self.revision + 1
        stores, actions = (
            (self.memory, self.forbidden, self.latest),
            part.flatten(part.buffers.actions),
        )
        state = ReplayState(self._agents, *stores, step, actions, queue)
        return part.create_stage(store_transitions, Phase.LEARN, state, 30, Split.NONE)

    def forget(self, index: int) -> None:
        """Empty one agent's memory."""
        agent = self._agents[index]
        agent["n_stored"] = agent["open_rows"] = 0
        self.latest[:, agent["first_seat"] :][:, : agent["n_seats"]] = -1

    def arrays(self, chosen: range) -> dict[str, Array]:
        """Views of some agents' rows. They are contiguous, so that writing them needs no copy."""
        agents, views = self._agents[chosen.start : chosen.stop], {}
        for index, agent in enumerate(agents):
            rows = chosen[index], slice(min(agent["n_stored"], agent["memory_size"]))
            seats = slice(agent["first_seat"], agent["first_seat"] + agent["n_seats"])
            views[f"memory/{index}"] = self.memory[rows]
            views[f"forbidden/{index}"] = self.forbidden[rows]
            views[f"latest/{index}"] = self.latest[:, seats].copy()
        return views

    def restore(self, saved: dict[str, Array], turns: Array) -> None:
        """Take back `arrays`, once the agents have their counters. Without them, start empty."""
        agents = self._agents
        if "memory" in saved:
            saved = _from_format_1(saved, agents["memory_size"])
        self.latest[:] = -1
        if "memory/0" not in saved:
            agents["n_stored"] = agents["open_rows"] = 0
        self.reserve_ticks(0)
        if not agents["n_stored"].any():
            return
        self.revision += 1
        self.forbidden = np.zeros((*self.memory.shape[:2], saved["forbidden/0"].shape[1]), bool)
        for index, (agent, turn) in enumerate(zip(agents, turns, strict=True)):
            for name, rows in ("memory", self.memory), ("forbidden", self.forbidden):
                rows[index, : len(saved[f"{name}/{turn}"])] = saved[f"{name}/{turn}"]
            latest = self.latest[:, agent["first_seat"] :][:, : agent["n_seats"]]
            if latest.shape == saved[f"latest/{turn}"].shape:
                latest[:] = saved[f"latest/{turn}"]

    def _grow(self, needed: int) -> None:
        n_agents, held, width = self.memory.shape
        n_bytes = n_agents * (4 * width + self.forbidden.shape[2])
        require_memory(
            needed * n_bytes,
            f"{n_agents:,} replay memories of {needed:,} transitions",
            "lower memory_size, or play fewer ticks or worlds",
        )
        # Doubling spares many short runs a copy each, and is worth no risk of running out.
        capacity = min(max(needed, 2 * held, _FIRST_ROWS), self._most_rows)
        if capacity > needed and 2 * capacity * n_bytes > memory_left():
            capacity = min(capacity, needed + needed // 16)
        grown = []
        for old in self.memory, self.forbidden:
            grown.append(np.zeros((n_agents, capacity, old.shape[2]), old.dtype))
            grown[-1][:, :held] = old
        self.memory, self.forbidden = grown
        self.revision += 1


def _from_format_1(saved: dict[str, Array], sizes: Array) -> dict[str, Array]:
    """It had one array for all agents and no masks, and marked a seat's latest step by a link of -1."""
    arrays = {}
    for index, (held, size) in enumerate(zip(saved["memory"], sizes, strict=False)):
        n_stored, n_open = saved["n_stored"][index], saved["open_rows"][index]
        rows, steps = held[: min(n_stored, size)], np.arange(n_stored - n_open, n_stored)
        arrays[f"memory/{index}"] = rows
        arrays[f"forbidden/{index}"] = np.zeros((len(rows), 0), bool)
        arrays[f"latest/{index}"] = np.where(rows[steps % size, -1] < 0, steps, -1)[:, None]
    return arrays
