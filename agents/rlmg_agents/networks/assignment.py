"""Which species each policy plays, and which saved policy it is loaded from."""

import json
from collections import Counter
from collections.abc import Sequence

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy_mapping import overlap


def list_policies(seats: Seats, shared: bool) -> tuple[list[str], list[int]]:
    """Return each policy's species and seat count. Species never share a policy."""
    species, seat_counts = [], []
    for name, agents in seats.worlds.species.items():
        if count := len(overlap(seats.agents, agents)):
            seat_counts += [count] if shared else [1] * count
            species += [name] * (1 if shared else count)
    return species, seat_counts


def encode_species(species: Sequence[str]) -> dict[str, Array]:
    """Return the snapshot array that names each policy's species, if there are several."""
    if len(set(species)) == 1:
        return {}
    return {"species": np.frombuffer(json.dumps(species).encode(), np.uint8)}


def assign_saved_policies(
    arrays: dict[str, Array], saved_count: int, shared: bool, seats: Seats
) -> Array:
    """Return, for each policy in ``seats``, an index among the ``saved_count`` in ``arrays``.

    Policies of a single species may play any species. Otherwise each species cycles through its own.
    """
    species = list_policies(seats, shared)[0]
    if "species" in arrays:
        saved_species = json.loads(arrays["species"].tobytes())
    elif shared and saved_count == len(seats.worlds.species):
        saved_species = list(seats.worlds.species)  # Older files list them in the game's order.
    else:
        return np.arange(len(species)) % saved_count
    candidates: dict[str, list[int]] = {}
    for index, name in enumerate(saved_species):
        candidates.setdefault(name, []).append(index)
    indices, use_counts = [], Counter[str]()
    for name in species:
        if name not in candidates:
            raise ConfigError(
                f"these agents have policies for the species {list(candidates)}, and none for "
                f"{name!r}; give the policy of one species, from trained(species)"
            )
        indices.append(candidates[name][use_counts[name] % len(candidates[name])])
        use_counts[name] += 1
    return np.array(indices)
