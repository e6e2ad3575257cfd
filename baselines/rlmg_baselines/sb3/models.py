"""Training SB3's algorithms, and turning the result into one of our snapshots. Needs rlmg[train]."""

import io
from typing import Any

import numpy as np

from rlmg_agents import DQN, PPO, Snapshot
from rlmg_envs import Seats
from rlmg_envs.adapters.sb3 import SB3VecEnv
from rlmg_envs.base.extras import needs

with needs("train"):
    import stable_baselines3
    import torch

_HIDDEN = 64, 64
SETTINGS: dict[str, dict[str, Any]] = {
    "PPO": {
        "n_worlds": 16,
        "n_steps": 256,
        "batch_size": 256,
        "n_epochs": 10,
        "learning_rate": 5e-4,
        "gamma": 0.97,
        "gae_lambda": 0.9,
        "ent_coef": 0.01,
    },
    "A2C": {
        "n_worlds": 16,
        "n_steps": 8,
        "learning_rate": 2e-3,
        "gamma": 0.95,
        "gae_lambda": 0.9,
        "ent_coef": 0.005,
    },
    "DQN": {
        "n_worlds": 8,
        "train_freq": 1,
        "batch_size": 64,
        "learning_rate": 5e-4,
        "gamma": 0.97,
        "n_steps": 3,
        "learning_starts": 1000,
        "target_update_interval": 1000,
        "exploration_fraction": 0.3,
        "exploration_final_eps": 0.02,
    },
}
"""How these were chosen is in docs/baselines.md."""


def make_model(
    algorithm: str, task: str, options: dict[str, Any], seed: int, logs: str | None
) -> Any:
    torch.set_num_threads(1)  # More threads slow down networks this small.
    settings = dict(SETTINGS[algorithm])
    env = SB3VecEnv(task, settings.pop("n_worlds"), **options)
    network = {"net_arch": list(_HIDDEN), "activation_fn": torch.nn.ReLU}
    algorithm_class = getattr(stable_baselines3, algorithm)
    return algorithm_class(
        "MlpPolicy",
        env,
        seed=seed,
        device="cpu",
        policy_kwargs=network,
        tensorboard_log=logs,
        **settings,
    )


def as_snapshot(model: Any) -> Snapshot:
    """Return the model's policy as a compiled MLP, which loads without torch or pickle."""
    learner: DQN | PPO
    if isinstance(model, stable_baselines3.DQN):
        learner, prefix, modules = DQN(hidden=_HIDDEN), "", list(model.q_net.q_net)
    else:
        learner, prefix = PPO(hidden=_HIDDEN), "actor."
        modules = [*model.policy.mlp_extractor.policy_net, model.policy.action_net]
    worlds = model.env.worlds
    population = learner.join(Seats(worlds, range(1), worlds.keys))
    weights = torch.nn.Sequential(*modules).state_dict(prefix=prefix)
    population.set_weights(0, {name: tensor.numpy() for name, tensor in weights.items()})
    return population.frozen()


def as_zip(model: Any) -> Any:
    """Return SB3's own file, as bytes in an array."""
    file = io.BytesIO()
    model.save(file)
    return np.frombuffer(file.getvalue(), np.uint8)
