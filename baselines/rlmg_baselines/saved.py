"""Players that a run's settings name by their file, whose contents are then part of the run."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlmg_agents import load
from rlmg_envs import Seats
from rlmg_envs.base.config import Config, ConfigError
from rlmg_envs.base.extras import needs

SB3_ALGORITHMS = "PPO", "A2C", "DQN"


class Saved(Config):
    """Agents that were saved, and no longer learn."""

    file: Path
    """Their safetensors file."""

    def join(self, seats: Seats) -> Any:
        """Return a frozen population in which the saved agents control ``seats``."""
        return load(self.file).join(seats)


@dataclass(frozen=True)
class SB3Model:
    """A saved SB3 model. It is not a config, as loading it runs code, which a stored run must not."""

    algorithm: str
    file: Path

    def join(self, seats: Seats) -> Any:
        """Load the model, and return a population in which it controls ``seats``."""
        with needs("train"):
            import stable_baselines3
            import torch
        from rlmg_envs.adapters.sb3 import SB3Policy, seed_global_generators

        if not zipfile.is_zipfile(self.file):
            raise ConfigError(
                f"{self.file} is not an SB3 model; give the .zip that its save() wrote"
            )
        with seed_global_generators(0, torch.device("cpu")):  # Loading reseeds them.
            model = getattr(stable_baselines3, self.algorithm).load(self.file, device="cpu")
        return SB3Policy(model, deterministic=self.algorithm == "DQN").join(seats)
