"""Self organizing optimization and phase transition in reinforcement learning minority game system (2024)."""

from rlmg_baselines.sweeps import Trial
from rlmg_envs import MinorityGame

BASE_TRIAL = Trial(game=MinorityGame(n_agents=10_000))
"""The paper's default system: 10,000 Q-learners with alpha 0.3 and gamma 0.9."""
EPSILON_C = 0.235
RANDOM_SIGMA = 0.005
