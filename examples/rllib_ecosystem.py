"""RLlib's PPO trains one policy for all mice, which are born and die. Needs ray[rllib]."""

from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env

from rlmg_envs import ecosystem_v0

TICKS, MAX_MICE = 40, 16


class Mice(ParallelPettingZooEnv):
    """RLlib wants every name in advance. A slot has at most one birth in two ticks."""

    def __init__(self, _):
        super().__init__(
            ecosystem_v0.parallel_env(
                species="mouse",
                world_size=16,
                n_start={"hawk": 1, "mouse": 8},
                n_most={"hawk": 2, "mouse": MAX_MICE},
                max_cycles=TICKS,
            )
        )
        names = self.possible_agents = [f"mouse_{n}" for n in range(MAX_MICE * (TICKS // 2 + 1))]
        self.observation_space = spaces.Dict({n: self.par_env.observation_space(n) for n in names})
        self.action_space = spaces.Dict({n: self.par_env.action_space(n) for n in names})

    def step(self, actions):
        """Its wrapper misses the end of an episode in whose last tick some die and some do not."""
        observations, rewards, terminated, truncated, infos = super().step(actions)
        truncated["__all__"] = not self.par_env.agents and not terminated["__all__"]
        return observations, rewards, terminated, truncated, infos


register_env("ecosystem", Mice)
algorithm = (
    PPOConfig()
    .environment("ecosystem")
    .env_runners(num_env_runners=0)
    .multi_agent(policies={"mouse"}, policy_mapping_fn=lambda *_, **__: "mouse")
    .rl_module(model_config={"fcnet_hiddens": [32]})
    .training(
        train_batch_size_per_learner=240, minibatch_size=240, num_epochs=4, lr=5e-3, gamma=0.9
    )
    .reporting(metrics_num_episodes_for_smoothing=6)
    .debugging(seed=0)
    .build_algo()
)
for iteration in range(8):
    gained = algorithm.train()["env_runners"]["episode_return_mean"]
    print(f"iteration {iteration}: the mice gain {gained:.1f} energy in an episode")
algorithm.stop()
