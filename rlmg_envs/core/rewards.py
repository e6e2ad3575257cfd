"""How a kernel reads rewards: from the step buffer, or by action where that alone decides them."""

from typing import NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import Block, alike, pick, read, read_indices
from rlmg_envs.compiled.jit import inline
from rlmg_envs.compiled.lanes import where
from rlmg_envs.compiled.memory import get
from rlmg_envs.compiled.references import as_constant
from rlmg_envs.core.action_counts import FEW_ACTIONS
from rlmg_envs.core.buffers import BufferSlice


class RewardSource(NamedTuple):
    """``rewards`` and ``actions`` are flat, from a part's first row."""

    rewards: Array
    actions: Array
    action_rewards: Array
    """``[world, action]``"""
    action_count: int
    """0 if ``rewards`` is to be read."""


def get_reward_source(part: BufferSlice) -> RewardSource:
    """The rewards of ``part``, for `read_rewards`."""
    rewards, table = part.flatten(part.buffers.rewards), part.action_rewards
    if table is None:
        return RewardSource(rewards, np.zeros(0, np.int64), np.zeros((0, 0)), as_constant(0))
    return RewardSource(
        rewards, part.flatten(part.buffers.actions), table, as_constant(table.shape[1])
    )


@inline
def select_by_action(values: Array, world: int, action_count: int, actions: Block) -> Block:
    """``values[world, actions]``."""
    first = world * action_count
    if action_count > FEW_ACTIONS:
        return pick(actions + first, values)
    result = alike(actions, get(values, first), np.float64)
    for action in range(1, action_count):
        result = where(actions == action, get(values, first + action), result)
    return result


@inline
def read_rewards(source: RewardSource, like: Block, world: int, row: int, count: int) -> Block:
    """The rewards of ``count`` agents of ``world``, from ``row``. Further lanes hold any finite value."""
    if not source.action_count:
        return read(like, source.rewards, row, count)
    actions = read_indices(like, source.actions, row, count)
    return select_by_action(source.action_rewards, world, source.action_count, actions)
