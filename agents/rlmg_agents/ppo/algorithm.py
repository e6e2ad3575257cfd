"""PPO apart from its networks: the rollout, advantages, minibatches and the two losses.

A policy is a record of `SETTINGS` and `COUNTERS`. Its rollout has a float32 row for each place that
one of its seats has been in::

    observation | any state | choice | padding | reward, not terminated, log-probability, advantage, return

A *step* is a pair of rows, before and after. The row after is the next step's row before, unless
an episode ended or was reset. So a path simply stops at a row that no step leaves, and that row's
value stands for all that would have followed: at a time limit, an absence or the rollout's end.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rlmg_agents.networks import exploration
from rlmg_agents.networks.exploration import is_within_bounds
from rlmg_agents.networks.inputs import StoredStep
from rlmg_agents.networks.mlp import fetch
from rlmg_agents.networks.normalization import standardize_reward
from rlmg_agents.ppo.distributions import Scattered, Scratch, column, evaluate_choices
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.functions import exp
from rlmg_envs.compiled.jit import as_int, inline, kernel, subroutine
from rlmg_envs.compiled.lanes import (
    LANES,
    Lanes,
    absolute,
    bits,
    convert,
    lane_numbers,
    lane_sum,
    where,
)
from rlmg_envs.compiled.memory import gather, get, load, load_first, scatter, store_first
from rlmg_envs.compiled.rng import below, draw
from rlmg_envs.compiled.stages import StageKernel

METRICS = "policy_loss", "entropy", "kl", "clip_fraction", "value_loss"
"""Means over the last update."""
SETTINGS = [
    *exploration.SETTINGS,
    *((name, "f8") for name in ("learning_rate", "max_grad_norm", "gamma", "gae_lambda")),
    *((name, "f8") for name in ("clip", "entropy_bonus")),
    *((name, "i8") for name in ("epochs", "batch_size", "sequence_length")),
    *((name, "i8") for name in ("n_outputs", "choice_start", "octave_count")),
]
COUNTERS = [
    *exploration.COUNTERS,
    ("n_rollouts", "i8"),
    *((name, "f8") for name in ("return_mean", "return_variance", *METRICS)),
]

ACTOR, CRITIC = range(2)
N_ROWS, N_STEPS = range(2)
EXTRAS = 5
_REWARD, _NOT_TERMINATED, _LOG_PROBABILITY, _ADVANTAGE, _RETURN = range(-EXTRAS, 0)
DECAY_RATE = 0.9
"""Of the returns' mean and variance, from rollout to rollout. The critic works on their scale."""
TINY = 1e-8
_LARGEST_LOG_RATIO = 20.0
_ROWS_AHEAD = 16


@inline
def _copy(source: Array, target: Array) -> None:
    for offset in range(0, len(source), LANES):
        store_first(
            target, offset, len(source) - offset, load_first(source, offset, len(source) - offset)
        )


@inline
def _starts_with(row: Array, values: Array) -> bool:
    same = -1
    for offset in range(0, len(values), LANES):
        left = len(values) - offset
        same &= bits(load_first(row, offset, left) == load_first(values, offset, left))
    return bool(same == 2**LANES - 1)


@inline
def _add_row(rows: Array, counts: Array, observation: Array, state: Array) -> int:
    offset = as_int(counts[N_ROWS])
    fetch(rows, (offset + _ROWS_AHEAD) * rows.shape[1], rows.shape[1])
    _copy(observation, rows[offset])
    _copy(state, rows[offset][len(observation) :])
    rows[offset, _ADVANTAGE] = 0
    counts[N_ROWS] += 1
    return offset


class RolloutState(NamedTuple):
    policies: Array
    rows: Array
    """``[side, policy, row, column]``. One side fills while the critics still learn from the other."""
    side: Array
    steps: Array
    counts: Array
    last_rows: Array
    """``[world, seat]``: the row of its last observation, or -1."""
    step: StoredStep
    states: Array
    """``[world, seat, :]``: the state in which it acted."""
    next_states: Array
    """``[world, :]``"""
    choices: Array
    """``[world, seat, :]``"""


@StageKernel
def store_steps(state: RolloutState, span: Span) -> None:
    step, last_rows, all_rows = state.step, state.last_rows, state.rows[state.side[0]]
    for index in range(len(state.policies)):
        policy, rows, counts = state.policies[index], all_rows[index], state.counts[index]
        for world in range(len(last_rows)):
            for seat in range(policy.first_seat, policy.first_seat + policy.n_seats):
                agent = world * step.stride + seat
                if step.present.size and not get(step.present, agent):
                    continue
                before, observation = last_rows[world, seat], step.observations[world, seat]
                if before < 0 or not _starts_with(rows[before], observation):
                    before = _add_row(rows, counts, observation, state.states[world, seat])
                observation = step.next_observations[world, seat]
                after = _add_row(rows, counts, observation, state.next_states[world])
                row, terminated = rows[before], get(step.terminated, agent)
                _copy(state.choices[world, seat], row[policy.choice_start :])
                row[_REWARD], row[_NOT_TERMINATED] = get(step.rewards, agent), 1 - terminated
                state.steps[index, 0, counts[N_STEPS]] = before
                state.steps[index, 1, counts[N_STEPS]] = after
                counts[N_STEPS] += 1
                last_rows[world, seat] = -1 if terminated | get(step.truncated, agent) else after


@inline
def _get_lane_indices(first: int, count: int) -> Lanes:
    """Sixteen numbers from ``first``. Any that would reach ``count`` repeat the last."""
    return where(lane_numbers() + first < count, lane_numbers() + first, count - 1)


@inline
def _evaluate_steps(
    policy: Any, outputs: Scattered, rows: Scattered, scratch: Scratch
) -> tuple[Lanes, Lanes]:
    choices = Scattered(rows.values, rows.starts + policy.choice_start)
    return evaluate_choices(scratch[0], outputs, choices, policy.n_outputs, scratch[1])  # type: ignore[no-any-return]


@kernel
def prepare(
    policy: Any, rows: Array, steps: Any, outputs: Array, scratch: Scratch, orders: Array
) -> None:
    """Give each step its log-probability, advantage (by GAE) and return, and shuffle them for each epoch.

    ``outputs[row]`` are the actor's and then the critic's. ``steps`` are the rows
    before and after, in the order of time. Advantages and returns are left standardised.
    """
    (befores, afters), n_steps, values = steps, len(steps[0]), outputs[:, -1]
    # The record keeps the returns' moments in units of reward. Here, rewards are standardized.
    # While all rewards are equal, each counts as 1. The critic then grows with the size of its
    # centered inputs, which draws the actor to unusual states; with 0 or -1, exploration stalls.
    has_scale = policy.value_scale > 0
    offset, unit = (policy.value_offset, policy.value_scale) if has_scale else (0.0, 1.0)
    centre, variance = (policy.return_mean - offset) / unit, policy.return_variance / unit**2
    if not (policy.n_rollouts and variance):
        centre, variance = 0.0, 1.0
    spread = math.sqrt(variance)
    width = rows.shape[1]
    for first in range(0, n_steps, LANES):
        picked = gather(befores, _get_lane_indices(first, n_steps))
        selected_outputs, kept = (
            Scattered(outputs, picked * outputs.shape[1]),
            Scattered(rows, picked * width),
        )
        log_probabilities = convert(
            _evaluate_steps(policy, selected_outputs, kept, scratch)[0], np.float32
        )
        scatter(rows, kept.starts + (width + _LOG_PROBABILITY), log_probabilities)
    advantages = squares = returns = return_squares = 0.0
    for step in range(n_steps - 1, -1, -1):
        before, after = befores[step], afters[step]
        row, value = rows[before], centre + spread * values[before]
        policy.diverged |= not is_within_bounds(policy, values[before])
        ahead = centre + spread * values[after] + policy.gae_lambda * rows[after, _ADVANTAGE]
        reward = (
            standardize_reward(policy, row[_REWARD], row[_NOT_TERMINATED]) if has_scale else 1.0
        )
        target = reward + policy.gamma * row[_NOT_TERMINATED] * ahead
        row[_ADVANTAGE], row[_RETURN] = target - value, target - centre
        advantages, squares = advantages + (target - value), squares + (target - value) ** 2
        returns, return_squares = (
            returns + (target - centre),
            return_squares + (target - centre) ** 2,
        )

    policy.n_rollouts += 1
    weight = (1 - DECAY_RATE) / (1 - DECAY_RATE**policy.n_rollouts)
    shift = weight * returns / n_steps
    variance = max((1 - weight) * variance + weight * return_squares / n_steps - shift**2, TINY**2)
    policy.return_mean = offset + unit * (centre + shift)
    policy.return_variance = unit**2 * variance
    mean, return_scale = advantages / n_steps, 1 / math.sqrt(variance)
    scale = 1 / (math.sqrt(max(squares / n_steps - mean**2, 0.0)) + TINY)
    if n_steps == 1:  # Centering would make a single advantage 0, so the critic is its baseline.
        mean, scale = 0.0, return_scale
    for before in befores:
        rows[before, _ADVANTAGE] = (rows[before, _ADVANTAGE] - mean) * scale
        rows[before, _RETURN] = (rows[before, _RETURN] - shift) * return_scale

    for epoch in range(policy.epochs):
        order, key = orders[epoch], draw(draw(policy.key, policy.n_rollouts), epoch)
        for step in range(n_steps):
            other = below(draw(key, step), np.uint64(step + 1))
            order[step] = order[other]
            order[other] = befores[step]


@subroutine
def loss_gradient(
    policy: Any, role: int, batch: Any, share: float, outputs: Array, scratch: Scratch, sums: Array
) -> None:
    """Replace ``outputs[row]`` by the gradient in them of ``share`` times the summed loss.

    ``batch`` is the rollout's rows and the numbers of these. The `METRICS` are added to ``sums``.
    """
    (rows, picked), n_outputs, gradients = batch, policy.n_outputs, scratch[1]
    if role == CRITIC:
        squares = 0.0
        for position, row in enumerate(picked):
            error = outputs[position, 0] - rows[row, _RETURN]
            outputs[position, 0], squares = 2 * share * error, squares + error * error
        sums[4] += squares * policy.return_variance
        return
    width = rows.shape[1]
    losses = entropies = drifts = n_far = convert(0, np.float64)
    for first in range(0, len(picked), LANES):
        row_indices = _get_lane_indices(first, len(picked))
        selected_outputs = Scattered(outputs, row_indices * outputs.shape[1])
        kept = Scattered(rows, gather(picked, row_indices) * width)
        log_probability, entropy = _evaluate_steps(policy, selected_outputs, kept, scratch)
        log_ratio = log_probability - column(kept, width + _LOG_PROBABILITY)
        ratio = exp(where(log_ratio < _LARGEST_LOG_RATIO, log_ratio, _LARGEST_LOG_RATIO))
        advantage = column(kept, width + _ADVANTAGE)
        bound = where(advantage > 0.0, 1 + policy.clip, 1 - policy.clip)
        gain, clipped_gain = ratio * advantage, bound * advantage
        for output in range(n_outputs):
            slope = where(gain < clipped_gain, gain, 0.0) * load(gradients, output * LANES)
            slope += policy.entropy_bonus * load(gradients, (n_outputs + output) * LANES)
            scatter(outputs, selected_outputs.starts + output, convert(slope * -share, np.float32))
        counts = convert(lane_numbers() + first < len(picked), np.float64)
        losses -= counts * where(gain < clipped_gain, gain, clipped_gain)
        entropies += counts * entropy
        drifts += counts * (ratio - 1.0 - log_ratio)
        n_far += where(absolute(ratio - 1.0) > policy.clip, counts, 0.0)
    for metric, total in enumerate((losses, entropies, drifts, n_far)):
        sums[metric] += lane_sum(total)
