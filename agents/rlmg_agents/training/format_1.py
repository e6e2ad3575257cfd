"""Migration of format 1's training and simulation checkpoints to the current layout."""

import numpy as np

from rlmg_agents.runs.files import Record
from rlmg_envs.base.arrays import Array
from rlmg_envs.core.rollout import PolicyGroup


def migrate_checkpoint(old: Record, fresh: Record, groups: list[PolicyGroup]) -> Record:
    """Return ``old`` in the current layout. ``fresh``, a checkpoint at tick 0, fills its gaps."""
    is_simulation = "round" in old.facts
    tick = old.facts["round" if is_simulation else "tick"]
    new = Record({"played": tick}, dict(fresh.arrays))
    new.add("worlds", old.part("board" if is_simulation else "worlds"))
    new.arrays["worlds/clock/tick"] = np.array([tick])
    if is_simulation:
        _merge_groups(old, new, groups)
    else:
        new.arrays["observations"] = old.arrays["observations"]
        new.add("scores", {"returns": old.arrays["returns"]})
        new.add("scores/totals", old.part("totals"))
    for index, (_, seats, _, _) in enumerate(groups):
        name = f"group_{index}"
        learnt = old.part(f"{name}/learnt" if is_simulation else name)
        if "tables" in learnt:  # They were [block, lane, state, action].
            by_world = learnt["tables"].reshape(seats.shape[0], -1, *learnt["tables"].shape[2:])
            learnt["tables"] = by_world[:, : seats.shape[1]]
        clock = old.facts.get("clocks", {}).get(str(index), tick)
        new.add(name, {"tick": np.array([clock])} | learnt)
    return new


def _merge_groups(old: Record, new: Record, groups: list[PolicyGroup]) -> None:
    """Concatenate the per-player arrays, which a simulation stored by group and padded."""

    def concatenate_groups(name: str) -> Array:
        parts = (
            old.arrays[f"group_{index}/{name}"][: group.seats.shape[1]]
            for index, group in enumerate(groups)
        )
        return np.concatenate(list(parts))[None]

    if old.facts["round"]:
        new.arrays["worlds/choices"] = concatenate_groups("actions")
    if concatenate_groups("owed").size:
        new.arrays["worlds/owed"] = concatenate_groups("owed")
    if concatenate_groups("scores").size:
        new.arrays["scores/totals/reward"] = concatenate_groups("scores")[None]
