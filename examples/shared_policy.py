"""One PPO policy flies all ten hawks, and then hunts a mouse that is played through Gymnasium."""

import gymnasium
from stable_baselines3 import PPO

from rlmg_agents import evaluate
from rlmg_envs import PredatorPrey
from rlmg_envs.adapters.sb3 import SB3Policy, SB3VecEnv

env = SB3VecEnv("rlmg/Hawk-v0", n_worlds=4, shared=True)
model = PPO("MlpPolicy", env, n_steps=64, batch_size=512, learning_rate=2e-3, gamma=0.9, seed=0)
hawks = {"hawk": SB3Policy(model.learn(150_000))}

history = evaluate(PredatorPrey(), hawks, ticks=1000, seed=0, n_worlds=8).history()
print(f"shared policy: {history.captures[0]:.0f} captures per 1,000 ticks")

mouse = gymnasium.make("rlmg/Mouse-v0", others=hawks)
mouse.reset(seed=0)
mouse.step(mouse.action_space.sample())
