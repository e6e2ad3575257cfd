"""RLlib's PPO trains one policy for all hawks, against untrained mice. Needs ray[rllib]."""

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env

from rlmg_envs import predator_prey_v0

register_env(
    "arena",
    lambda _: ParallelPettingZooEnv(predator_prey_v0.parallel_env(world_size=16, max_cycles=200)),
)
algorithm = (
    PPOConfig()
    .environment("arena")
    .env_runners(num_env_runners=0)
    .multi_agent(
        policies={"hawk", "mouse"},
        policy_mapping_fn=lambda agent, *_, **__: agent.split("_")[0],
        policies_to_train=["hawk"],
    )
    .rl_module(model_config={"fcnet_hiddens": [64]})
    .training(
        train_batch_size_per_learner=400, minibatch_size=400, num_epochs=5, lr=3e-3, gamma=0.9
    )
    .reporting(metrics_num_episodes_for_smoothing=2)
    .debugging(seed=0)
    .build_algo()
)
for iteration in range(12):
    returns = algorithm.train()["env_runners"]["module_episode_returns_mean"]
    print(f"iteration {iteration}: {returns['hawk']:.1f} captures per episode")
algorithm.stop()
