"""TorchRL trains a policy for the hawks by REINFORCE, through its PettingZoo wrapper."""

import torch
from tensordict.nn import TensorDictModule
from torchrl.envs import PettingZooWrapper
from torchrl.modules import MLP, ProbabilisticActor
from torchrl.objectives.value.functional import reward2go

from rlmg_envs import predator_prey_v0

torch.manual_seed(0)
torch.set_num_threads(1)
game = predator_prey_v0.parallel_env(
    species="hawk", n_hawks=40, n_mice=40, world_size=66, max_cycles=50
)
env = PettingZooWrapper(game, categorical_actions=True, seed=0)
network = TensorDictModule(MLP(36, 3, depth=0), [("hawk", "observation")], [("hawk", "logits")])
policy = ProbabilisticActor(
    network,
    in_keys={"logits": ("hawk", "logits")},
    out_keys=[("hawk", "action")],
    distribution_class=torch.distributions.Categorical,
    default_interaction_type="random",
)
optimiser, captures = torch.optim.Adam(policy.parameters(), 0.1), []

for _ in range(60):
    with torch.no_grad():
        rollout = env.rollout(50, policy)
    rewards, done = rollout["next", "hawk", "reward"], rollout["next", "hawk", "done"]
    returns = reward2go(rewards, done, gamma=0.9, time_dim=0).squeeze(-1)
    log_probabilities = policy.get_dist(rollout).log_prob(rollout["hawk", "action"])
    optimiser.zero_grad()
    (-(returns - returns.mean()) * log_probabilities).mean().backward()
    optimiser.step()
    captures.append(rewards.sum().item())

print(f"before: {sum(captures[:10]):.0f} captures in the first ten episodes")
print(f"after: {sum(captures[-10:]):.0f} captures in the last ten episodes")
