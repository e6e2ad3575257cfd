"""Train ten hawks, each with a DQN of its own, and score them against the scripted chaser."""

from rlmg_agents import DQN, evaluate, train
from rlmg_envs import Chaser, PredatorPrey

game = PredatorPrey(n_hawks=10, n_mice=10)
hawks = train(game, {"hawk": DQN.tuned()}, ticks=20_000, seed=0).trained("hawk")
hawks.save("hawks.safetensors")  # Try: rlmg watch --players hawk=hawks.safetensors

for name, players in ("trained", hawks), ("chaser", Chaser()):
    history = evaluate(game, {"hawk": players}, ticks=1000, seed=1, n_worlds=16).history()
    print(f"{name}: {history.captures[0]:.0f} captures per 1,000 ticks")
