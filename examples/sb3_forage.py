"""Stable-Baselines3's PPO learns to forage, in sixteen worlds at once."""

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from rlmg_envs.adapters.sb3 import SB3VecEnv

env = SB3VecEnv("rlmg/Forage-v0", n_worlds=16)
model = PPO("MlpPolicy", env, n_steps=128, batch_size=256, learning_rate=2e-3, gamma=0.9, seed=0)
model.learn(60_000)
reward, _ = evaluate_policy(model, env, n_eval_episodes=16, deterministic=False)
print(f"PPO: {reward:.0f} reward per episode")
