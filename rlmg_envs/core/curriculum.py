"""Changing the options of a game between episodes, while policies and adapters keep their worlds."""

from collections.abc import Iterable, Mapping
from typing import Any

from rlmg_envs.base.config import ConfigError
from rlmg_envs.core.game import DEFAULT_CYCLES, GameWorlds
from rlmg_envs.core.policy import Policy
from rlmg_envs.core.policy_mapping import get_spaces


def reconfigure_worlds(
    worlds: GameWorlds,
    changes: Mapping[str, Any],
    policies: Iterable[Policy] = (),
    default_cycles: int = DEFAULT_CYCLES,
) -> bool:
    """Give ``worlds`` the options in ``changes``, and return whether any of them was different.

    If so, a reset or a restart of every world must follow. The seed and the episode count are kept.
    ``policies`` are those that continue, and ``default_cycles`` is the meaning of ``max_cycles=None``.
    Raises `ConfigError`, with nothing changed, if the new game has other agents or spaces.
    """
    game = worlds.game.replace(**changes)
    max_cycles = game.max_cycles or default_cycles if "max_cycles" in changes else worlds.max_cycles
    if game == worlds.game and max_cycles == worlds.max_cycles:
        return False
    replacement = game.worlds(worlds.n_worlds)
    replacement.max_cycles = max_cycles
    if len(worlds.keys):
        replacement.reset(0)  # Tallies are known only after a reset.
    encoders = list(filter(None, (policy.observation_encoder for policy in policies)))
    has_tables = any(encoder.n_states > 1 for encoder in encoders)
    expected, actual = (_describe_interface(item, has_tables) for item in (worlds, replacement))
    for name in expected:
        if actual[name] != expected[name]:
            options = ", ".join(f"{option}={value!r:.40}" for option, value in changes.items())
            raise ConfigError(
                f"{options} would change {name} from {expected[name]!r:.80} to "
                f"{actual[name]!r:.80}; create a new environment or run for that"
            )
    replacement.check_options(encoders)
    replacement.keys = worlds.keys
    replacement._world_keys[:], replacement.episodes[:] = worlds._world_keys, worlds.episodes
    replacement.kernel_revision += worlds.kernel_revision + 1
    replacement.state_revision += worlds.state_revision + 1
    worlds.__dict__ = replacement.__dict__  # Every holder of `worlds` now has the new ones.
    return True


def _describe_interface(worlds: GameWorlds, has_tables: bool) -> dict[str, object]:
    """Return all that policies, recorders and adapters have read from ``worlds`` and rely on."""
    return {
        "the agents": {name: len(agents) for name, agents in worlds.species.items()},
        "the spaces": [get_spaces(worlds, agents.start) for agents in worlds.species.values()],
        "what a table's states mean": has_tables and worlds.meaning,
        "whether episodes end": worlds.episodic,
        "whether agents terminate": worlds.terminates,
        "whether agents are born": worlds.refills,
        "whether actions are masked": worlds.buffers.masks is not None,
        "the metrics": len(worlds.keys) and (worlds.metric_names, worlds.world_metric_names),
        "the implementation": type(worlds),
    }
