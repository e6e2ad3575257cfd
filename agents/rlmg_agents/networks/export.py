"""A policy as a torch module from raw observations to greedy actions, which can be traced and exported."""

import math
from itertools import chain
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmg_agents.networks.exploration import get_action_scale, get_component_sizes
from rlmg_agents.standalone.interface import AgentSpaces, list_parts
from rlmg_envs.base.extras import needs

with needs("train"):
    import torch
    from torch import Tensor


def _flatten(space: Any, values: Any) -> list[Tensor]:
    """`gymnasium.spaces.flatten` for a batch in an array space, as ``[batch, column]`` parts."""
    columns = values.reshape(-1, math.prod(space.shape))
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return [columns]
    ranges = zip(np.ravel(space.start).tolist(), get_component_sizes(space), strict=True)
    return [
        columns[:, index, None] == torch.arange(start, start + size, device=columns.device)
        for index, (start, size) in enumerate(ranges)
    ]


class Actor(torch.nn.Module):
    """Turns a batch of observations into the ``input_shape`` of ``network``, and its outputs into actions."""

    first_action: Tensor
    box: Tensor
    """``[4, axis]``: the low, high, centre and half-width of continuous actions."""

    def __init__(
        self, network: torch.nn.Module, agent_spaces: AgentSpaces, input_shape: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.network, self._spaces, self._input_shape = network, agent_spaces, input_shape
        inputs, actions = agent_spaces.inputs, agent_spaces.actions
        self._is_flattened = agent_spaces.is_flattened or isinstance(inputs, spaces.Discrete)
        self._input_count = (
            int(inputs.n) if isinstance(inputs, spaces.Discrete) else math.prod(inputs.shape)
        )
        self._dtype = next(chain(network.buffers(recurse=False), network.parameters())).dtype
        self._action_dtype = torch.from_numpy(np.zeros(0, actions.dtype)).dtype
        self.register_buffer("first_action", torch.tensor(agent_spaces.first_action))
        self._sizes = [] if isinstance(actions, spaces.Box) else get_component_sizes(actions)
        if not self._sizes:
            box = np.array([actions.low.ravel(), actions.high.ravel(), *get_action_scale(actions)])
            self.register_buffer("box", torch.tensor(box))
        self.eval().requires_grad_(False)

    def forward(self, observations: Any, masks: Tensor | None = None) -> Any:
        """Return the actions for ``observations[batch, ...]``, among those that ``masks`` allow."""
        inputs = self._convert_observations(observations)
        return self._choose_actions(self.network(inputs.reshape(-1, *self._input_shape)), masks)

    def _convert_observations(self, observations: Any) -> Tensor:
        if not self._is_flattened:
            return torch.reshape(observations, (-1, self._input_count)).to(self._dtype)
        parts = list_parts(self._spaces.observations, observations)
        inputs = torch.cat(
            [block.to(self._dtype) for part in parts for block in _flatten(*part)], 1
        )
        return torch.nn.functional.pad(inputs, (0, self._input_count - inputs.shape[1]))

    def _choose_actions(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        shape = -1, *self._spaces.actions.shape
        if masks is not None:
            if len(shape) > 1:
                raise ValueError(
                    f"masks need Discrete actions, not {self._spaces.actions}; omit them"
                )
            outputs = outputs.masked_fill(masks == 0, -math.inf)
        if self._sizes:
            choices = [logits.argmax(1) for logits in outputs.split(self._sizes, 1)]
            actions = torch.stack(choices, 1).reshape(shape) + self.first_action
        else:
            values = self.box[2] + self.box[3] * outputs[:, : self.box.shape[1]]
            actions = values.maximum(self.box[0]).minimum(self.box[1]).reshape(shape)
        return actions.to(self._action_dtype)


class StatefulActor(Actor):
    """An `Actor` that remembers ``frame_count`` observations, and has a GRU of ``unit_count`` units."""

    def __init__(self, actor_arguments: tuple[Any, ...], frame_count: int, unit_count: int) -> None:
        super().__init__(*actor_arguments)
        self._frame_count, self._unit_count = frame_count, unit_count
        self.state_size = 1 + (frame_count - 1) * self._input_count + unit_count
        """A state is whether the episode has started, the earlier frames, and the hidden state."""

    def create_state(self, batch_size: int) -> Tensor:
        """Return the state of ``batch_size`` episodes at their start, which is all zeros."""
        return torch.zeros(batch_size, self.state_size, dtype=self._dtype)

    def forward(self, observations: Any, state: Tensor, masks: Tensor | None = None) -> Any:  # type: ignore[override]
        """Return the actions and the next ``state``."""
        inputs, hidden_start = (
            self._convert_observations(observations),
            self.state_size - self._unit_count,
        )
        has_started, hidden = state[:, :1], []
        if self._frame_count > 1:
            repeated = inputs.repeat(1, self._frame_count - 1)
            inputs = torch.cat(
                [torch.where(has_started > 0, state[:, 1:hidden_start], repeated), inputs], 1
            )
        if self._unit_count:
            outputs, *hidden = self.network(inputs, state[:, hidden_start:].float())
        else:
            outputs = self.network(inputs.reshape(-1, *self._input_shape))
        parts = torch.ones_like(has_started), inputs[:, self._input_count :], *hidden
        return self._choose_actions(outputs, masks), torch.cat(
            [part.to(self._dtype) for part in parts], 1
        )
