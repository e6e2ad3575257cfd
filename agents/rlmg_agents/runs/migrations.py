"""Migrations of ``run.json`` from each earlier format to the next. See docs/run-format.md."""

from pathlib import Path
from typing import Any

from rlmg_agents.runs.files import FORMAT
from rlmg_envs.base.code import descendants, stored_name
from rlmg_envs.base.config import Config

_RENAMED = {"Practice": "TrainingRun", "OneGame": "SimulationRun"}


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return ``manifest`` in the current format."""
    for step in range(manifest["format"], FORMAT):
        manifest = _STEPS[step](manifest) | {"format": step + 1}
    return manifest


def _from_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 recorded no sources, and every config was at version 0."""
    stored = manifest["settings"]
    # Runs ignored max_cycles, but a sweep's seeds depended on it where it was not the default.
    settings = _configs_from_1(stored, keeps_cycles=stored["kind"] == "Sweep")
    if stored["kind"] == "Sweep":
        axes = [name for name in settings["grid"] if name.endswith("max_cycles")]
        for name in axes:
            settings["grid"][name] = [
                None if value == 1000 else value for value in settings["grid"][name]
            ]
        if axes or "max_cycles" in settings["trial"]["game"]:
            settings["ignored"] = ["max_cycles"]
        if (measure := settings.pop("measure")) != "summary":
            settings["measure"] = {"kind": "Absent", "name": measure}
    if stored["kind"] == "Practice":
        settings["skill_ticks"] = 0
        settings["others"] = {name: _player_from_1(who) for name, who in stored["others"].items()}
    if stored["kind"] == "Evolution":
        _evolution_from_1(settings)
    settings["kind"] = _RENAMED.get(stored["kind"], settings["kind"])
    return {"rlmg": "0.1.0", "settings": settings, "sources": {}}


def _configs_from_1(data: Any, keeps_cycles: bool) -> Any:
    if isinstance(data, list):
        return [_configs_from_1(element, keeps_cycles) for element in data]
    if not isinstance(data, dict):
        return data
    config = {name: _configs_from_1(value, keeps_cycles) for name, value in data.items()}
    if "kind" in config:
        # User classes were stored under unqualified names too.
        known = [
            stored_name(subclass)
            for subclass in descendants(Config)
            if subclass.__name__ == data["kind"]
        ]
        config["kind"] = min(known, key=len, default=data["kind"])
        if not keeps_cycles or config.get("max_cycles") == 1000:
            config.pop("max_cycles", None)
    return config


def _evolution_from_1(settings: dict[str, Any]) -> None:
    """Format 1 had one individual per agent, and a default gene overrode the learner's option."""
    settings["preset"], game, learner = "paper", settings["game"] or {}, settings["learner"]
    if max(game.get(name, 1) for name in ("n_hawks", "n_mice", "n_agents")) == 1 and game:
        settings["population"] = 1
    if settings["genes"] is None:
        is_table = learner["kind"] == "QLearning"
        overruled = ["alpha", "epsilon"] if is_table else ["learning_rate", "batch_size", "hidden"]
        if is_table and learner["observation"] in (None, "history"):
            game.pop("memory", None)
        overruled += ["gamma", "memory" if is_table else "epsilon_decay"]
        settings["learner"] = {
            name: value for name, value in learner.items() if name not in overruled
        }


def _player_from_1(word: str) -> dict[str, str]:
    """Return the JSON config of a player, which format 1 stored as its command-line ``word``."""
    if word.startswith(("PPO:", "A2C:", "DQN:")):
        return {"kind": "Absent", "name": "SB3Model"}
    name = word.title().replace("_", "").replace("-", "").replace("Dqn", "DQN")
    is_file = Path(word).suffix or name not in [
        subclass.__name__ for subclass in descendants(Config)
    ]
    return {"kind": "Saved", "file": word} if is_file else {"kind": name}


def _from_2(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 3 only adds entries."""
    return manifest


_STEPS = {1: _from_1, 2: _from_2}
