"""The DQN algorithm apart from its network: memory, targets and loss.

An agent is a record of `SETTINGS` and `COUNTERS`, and its memory is a ring of float32 rows::

    observation | next observation | action, reward, goes on, rows to the following step

Beside each row is a flag for each action that is forbidden next, or none until a game has masks.
"""

from typing import Any, NamedTuple

import numpy as np

from rlmg_agents.networks import exploration
from rlmg_agents.networks.exploration import is_within_bounds
from rlmg_agents.networks.inputs import StoredStep
from rlmg_agents.networks.mlp import copy_row, fetch, whole_lanes
from rlmg_agents.networks.normalization import standardize_reward, standardize_rows
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import aligned_zeros, as_int, inline, subroutine
from rlmg_envs.compiled.lanes import LANES, padded
from rlmg_envs.compiled.memory import fill, get, store
from rlmg_envs.compiled.rng import below, draw
from rlmg_envs.compiled.stages import StageKernel

SETTINGS = [
    *exploration.SETTINGS,
    *((name, "f8") for name in ("learning_rate", "gamma")),
    *((name, "i8") for name in ("batch_size", "gradient_steps", "target_period", "n_step")),
    *((name, "i8") for name in ("memory_size", "double", "huber", "residual")),
]
COUNTERS = [
    *exploration.COUNTERS,
    *((name, "i8") for name in ("n_stored", "open_rows")),  # The latter, in the last tick.
    *((name, "f8") for name in ("recent_loss", "recent_value", "recent_updates")),  # Fading sums.
]

EXTRAS = 4
_ACTION, _REWARD, _NOT_TERMINATED, _LINK = range(-EXTRAS, 0)
_LONGEST_LINK = 2**24  # The whole numbers that a float32 holds.
_DECAY_RATE = 0.99


class Batch(NamedTuple):
    """Sampled transitions. Each part of an array has a batch's rows, padded to whole lanes."""

    observations: Array
    """``[row, input]``, in two parts: now and next."""
    values: Array
    """``[row, action]``, in three: Q now, Q next from the target network, Q next from the live one."""
    steps: Array
    """``[4, row]``: the fields named below."""


ACTIONS, RETURNS, DISCOUNTS, SLOTS = range(4)


def make_batch(n_rows: int, n_inputs: int, n_actions: int) -> Batch:
    rows = padded(n_rows)
    return Batch(
        observations=aligned_zeros((2 * rows, padded(n_inputs)), np.float32),
        values=aligned_zeros((3 * rows, padded(n_actions)), np.float32),
        steps=np.zeros((4, rows)),
    )


@inline
def store_step(agent: Any, rows: Array, latest: int, observations: Any, extras: Any) -> int:
    """Store one seat's step after its ``latest``, and return the row's place.

    ``observations`` are the observations before and after, and ``extras`` the action, reward and goes on.
    """
    (before, after), (action, reward, not_terminated), n_inputs = (
        observations,
        extras,
        len(observations[0]),
    )
    # The latest step leads here, unless a reset came between.
    gap = agent.n_stored - latest
    if latest >= 0 and gap < min(agent.memory_size, _LONGEST_LINK):
        earlier, follows = rows[latest % agent.memory_size], True
        for index in range(n_inputs):
            follows &= earlier[n_inputs + index] == before[index]
        if follows:
            earlier[_LINK] = gap
    slot = agent.n_stored % agent.memory_size
    row = rows[slot]
    for index in range(n_inputs):
        row[index], row[n_inputs + index] = before[index], after[index]
    row[_ACTION], row[_REWARD], row[_NOT_TERMINATED], row[_LINK] = action, reward, not_terminated, 0
    agent.largest_reward = max(agent.largest_reward, abs(row[_REWARD]))
    agent.n_stored += 1
    return as_int(slot)


class ReplayState(NamedTuple):
    agents: Array
    memory: Array
    forbidden: Array
    latest: Array
    """``[world, seat]``: the number of its latest stored step, or -1 if none can follow that."""
    step: StoredStep
    actions: Array
    queue: Array
    """Cleared for the threads that share the updates."""


@StageKernel
def store_transitions(state: ReplayState, span: Span) -> None:
    step, forbidden, latest = state.step, state.forbidden, state.latest
    fill(state.queue, 0)
    for index in range(len(state.agents)):
        agent, rows, start = state.agents[index], state.memory[index], state.agents[index].n_stored
        for world in range(len(latest)):
            for seat in range(agent.first_seat, agent.first_seat + agent.n_seats):
                row = world * step.stride + seat
                if step.present.size and not get(step.present, row):
                    continue
                pair = step.observations[world, seat], step.next_observations[world, seat]
                terminated = get(step.terminated, row)
                extras = get(state.actions, row), get(step.rewards, row), 1 - terminated
                slot = store_step(agent, rows, latest[world, seat], pair, extras)
                for action in range(forbidden.shape[2]):
                    forbidden[index, slot, action] = step.masks.size and not step.masks[row, action]
                has_ended = terminated | get(step.truncated, row)
                latest[world, seat] = -1 if has_ended else agent.n_stored - 1
        agent.open_rows = agent.n_stored - start


@subroutine
def sample(agent: Any, rows: Array, statistics: Array, batch: Batch) -> None:
    """Fill the batch with uniform draws from one agent's memory, as standardized n-step transitions."""
    width, key = rows.shape[1], draw(agent.key, agent.n_updates)
    n_inputs, n_rows = (width - EXTRAS) // 2, np.uint64(min(agent.n_stored, agent.memory_size))
    for index in range(agent.batch_size):
        slot = as_int(below(draw(key, index), n_rows))
        batch.steps[SLOTS, index] = slot
        fetch(rows, slot * width, n_inputs)
        for _ in range(agent.n_step - 1):  # Mostly, a seat's steps lie evenly apart.
            fetch(rows, (slot + 1) * width - EXTRAS, EXTRAS)
            slot = min(slot + agent.open_rows, len(rows) - 1)
        fetch(rows, slot * width + n_inputs, n_inputs + EXTRAS)
    part = whole_lanes(agent.batch_size)
    for index in range(agent.batch_size):
        first = last = int(batch.steps[SLOTS, index])
        total = standardize_reward(agent, rows[first, _REWARD], rows[first, _NOT_TERMINATED])
        discount = agent.gamma
        for _ in range(agent.n_step - 1):
            if rows[last, _LINK] <= 0:
                break
            last = (last + int(rows[last, _LINK])) % agent.memory_size
            total += discount * standardize_reward(
                agent, rows[last, _REWARD], rows[last, _NOT_TERMINATED]
            )
            discount *= agent.gamma
        copy_row(rows, first * width, n_inputs, batch.observations, index)
        copy_row(rows, last * width + n_inputs, n_inputs, batch.observations, part + index)
        batch.steps[ACTIONS, index], batch.steps[SLOTS, index] = rows[first, _ACTION], last
        batch.steps[RETURNS, index] = total
        batch.steps[DISCOUNTS, index] = discount * rows[last, _NOT_TERMINATED]
    standardize_rows(agent, statistics, batch.observations[: agent.batch_size])
    standardize_rows(agent, statistics, batch.observations[part : part + agent.batch_size])


@subroutine
def loss_gradient(agent: Any, forbidden: Array, batch: Batch, n_actions: int) -> None:
    """Replace Q now by the mean loss's gradient in it, and under the residual rule Q next too."""
    values, part, width = batch.values, whole_lanes(agent.batch_size), batch.values.shape[1]
    following, judge = values[part:], values[2 * part if agent.double else part :]
    is_bounded, share, losses, worth = True, 1 / agent.batch_size, 0.0, 0.0
    for row in range(agent.batch_size):
        best, top, slot = 0, np.float32(-np.inf), int(batch.steps[SLOTS, row])
        for action in range(n_actions):
            if not (forbidden.size and forbidden[slot, action]):
                value = judge[row, action]
                best, top = action if value > top else best, max(top, value)
        target = batch.steps[RETURNS, row] + batch.steps[DISCOUNTS, row] * following[row, best]
        taken = int(batch.steps[ACTIONS, row])
        error = values[row, taken] - target
        is_bounded &= is_within_bounds(agent, values[row, taken]) & is_within_bounds(agent, target)
        slope = min(max(error, -1.0), 1.0) if agent.huber else 2 * error
        losses += slope * (error - slope / 2) if agent.huber else error * error
        worth += values[row, taken]
        for start in range(0, width, LANES):
            store(values, row * width + start, 0.0)
            if agent.residual:
                store(following, row * width + start, 0.0)
        values[row, taken] = share * slope
        if agent.residual:
            following[row, best] = -share * slope * batch.steps[DISCOUNTS, row]
    for offset in range(agent.batch_size * width, part * width, LANES):  # Between the two parts.
        store(values, offset, 0.0)
    agent.diverged |= not is_bounded
    agent.n_updates += 1
    agent.recent_loss = _DECAY_RATE * agent.recent_loss + share * losses * agent.value_scale**2
    mean_value = agent.value_offset + agent.value_scale * share * worth
    agent.recent_value = _DECAY_RATE * agent.recent_value + mean_value
    agent.recent_updates = _DECAY_RATE * agent.recent_updates + 1
