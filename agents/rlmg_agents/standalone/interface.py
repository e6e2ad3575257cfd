"""What a snapshot records of its environment, and an environment without dynamics made from that."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces

from rlmg_agents.runs.settings import from_json, to_json
from rlmg_envs.base.config import ConfigError
from rlmg_envs.core.encoders import ObservationEncoder
from rlmg_envs.core.game import GameWorlds
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy_mapping import overlap
from rlmg_envs.core.spaces import ActionSpace
from rlmg_envs.core.worlds import Worlds
from rlmg_envs.wrappers.encoding import create_finite_encoder, remove_mask_space, shift_to_zero


def list_parts(space: Any, values: Any) -> list[tuple[Any, Any]]:
    """Return each array space within ``space``, with its part of ``values``, in flattening order."""
    if space.shape is not None:
        return [(space, values)]
    keys = space.spaces if isinstance(space.spaces, dict) else range(len(space))
    return [part for key in keys for part in list_parts(space[key], values[key])]


def _encode_space(space: Any) -> dict[str, Any]:
    """Return ``space`` as JSON data, in which an infinite bound is a string."""
    if isinstance(space, spaces.Dict):
        return {
            "type": "Dict",
            "parts": [[key, _encode_space(part)] for key, part in space.items()],
        }
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": list(map(_encode_space, space))}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": list(space.shape)}
    if isinstance(space, spaces.Box):
        data = {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype)}
        for name, bounds in ("low", space.low), ("high", space.high):
            values = (bounds.ravel() if len(np.unique(bounds)) > 1 else bounds.ravel()[:1]).tolist()
            data[name] = [value if np.isfinite(value) else str(value) for value in values]
        return data
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    data = {"sizes": sizes.tolist(), "start": space.start.tolist()}
    return {"type": "MultiDiscrete" if space.shape else "Discrete", **data}


def _decode_space(data: dict[str, Any]) -> spaces.Space[Any]:
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, _decode_space(part)) for key, part in data["parts"]])
        case "Tuple":
            return spaces.Tuple(map(_decode_space, data["parts"]))
        case "MultiBinary":
            return spaces.MultiBinary(data["shape"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["sizes"], start=data["start"])
        case "Discrete":
            return spaces.Discrete(data["sizes"], start=data["start"])
    low, high = (
        np.resize(np.array(data[name], object).astype(data["dtype"]), data["shape"])
        for name in ("low", "high")
    )
    return spaces.Box(low, high, dtype=data["dtype"])


def describe_interface(
    seats: Seats, agents: slice, encoder: ObservationEncoder | None
) -> dict[str, Any]:
    """Return, as JSON data, the spaces of some ``agents`` of ``seats``, whose policy has ``encoder``."""
    worlds, input_space, species = seats.worlds, seats.observation_space, []
    reads_game = encoder is not None and encoder.reads_game
    if encoder and reads_game:  # It ignores the observations, so it must be given its state.
        input_space = spaces.Discrete(encoder.n_states)
    for name, members in worlds.species.items():
        if selected := overlap(seats.agents[agents], members):
            observation_space, action_space = worlds.get_native_spaces(selected.start)
            observation_space = input_space if reads_game else remove_mask_space(observation_space)
            encoded = map(_encode_space, (observation_space, action_space))
            species.append([name, len(selected), *encoded])
    data = {"species": species, "inputs": _encode_space(input_space)}
    is_vector = not isinstance(input_space, spaces.Discrete)
    if (
        encoder
        and is_vector
        and isinstance(worlds, GameWorlds)
        and worlds.get_encoder(seats.agents)
    ):
        data["game"] = to_json(worlds.game)  # Only the game knows how to number these vectors.
    return data | {"playing_epsilon": worlds.playing_epsilon}


@dataclass(frozen=True)
class AgentSpaces:
    """One agent's spaces as its environment declares them, and the space of its policy's inputs."""

    observations: Any
    actions: Any
    inputs: Any

    @property
    def is_flattened(self) -> bool:
        """Whether an input is a flattened observation, padded with zeros."""
        return bool(self.observations != self.inputs)

    @property
    def first_action(self) -> Any:
        """What the environment adds to a policy's integer actions, which start at 0."""
        has_start = isinstance(self.actions, spaces.Discrete | spaces.MultiDiscrete)
        return self.actions.start if has_start else 0


class InterfaceWorlds(Worlds):
    """``world_count`` worlds with the spaces of `describe_interface`. A policy can join, but not step."""

    def __init__(self, interface: dict[str, Any], world_count: int) -> None:
        self.n_worlds, self.playing_epsilon = world_count, interface["playing_epsilon"]
        self.observation_space = _decode_space(interface["inputs"])
        self.species, self._game = {}, interface.get("game")
        self.agent_spaces: list[AgentSpaces] = []
        for name, count, observations, actions in interface["species"]:
            self.species[name] = range(self.n_agents, self.n_agents + count)
            native_spaces = _decode_space(observations), _decode_space(actions)
            self.agent_spaces += [AgentSpaces(*native_spaces, self.observation_space)] * count

    def actions_of(self, agent: int = 0) -> ActionSpace:
        return shift_to_zero(self.agent_spaces[agent].actions, agent)

    def get_native_spaces(self, agent: int = 0) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
        return self.agent_spaces[agent].observations, self.agent_spaces[agent].actions

    def get_encoder(
        self, agents: range, observation: str | None = None, memory: Any = None
    ) -> ObservationEncoder | None:
        if self._game:
            worlds: Worlds = from_json(self._game).worlds()
            return worlds.get_encoder(range(1))
        first = self.agent_spaces[agents.start]
        if first.is_flattened and all(self.agent_spaces[agent] == first for agent in agents):
            return create_finite_encoder(first.observations)
        return super().get_encoder(agents)

    def reset(self, *arguments: object) -> NoReturn:
        raise ConfigError("this policy reads its game, so it cannot predict alone; use evaluate()")

    step = ended = reset  # type: ignore[assignment]
