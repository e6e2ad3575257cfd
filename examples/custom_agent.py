"""Two ways to bring your own torch code: an agent class, and a network for our DQN."""

import torch

from rlmg_agents import DQN, train
from rlmg_envs import Forage, Individuals


class ActorCritic:
    """One-step actor-critic on a single linear layer."""

    def __init__(self, n_inputs: int, n_actions: int) -> None:
        self.layer = torch.nn.Linear(n_inputs, n_actions + 1)
        self.optimiser = torch.optim.Adam(self.layer.parameters(), 0.01)

    def act(self, observation):
        logits = self.layer(torch.tensor(observation))[1:]
        return torch.distributions.Categorical(logits=logits).sample().item()

    def learn(self, observation, action, reward, next_observation, terminated, truncated):
        output, next_output = (
            self.layer(torch.tensor(observation)),
            self.layer(torch.tensor(next_observation)),
        )
        td_error = reward + 0.9 * (not terminated) * next_output[0].detach() - output[0]
        self.optimiser.zero_grad()
        (td_error**2 - td_error.detach() * output[1:].log_softmax(0)[action]).backward()
        self.optimiser.step()


def network(shape, n_actions):
    layers = torch.nn.Linear(shape[0], 32), torch.nn.LayerNorm(32), torch.nn.GELU()
    return torch.nn.Sequential(*layers, torch.nn.Linear(32, n_actions))


torch.manual_seed(0)
torch.set_num_threads(1)
mice = [(Individuals([ActorCritic(9, 3)]), 1), (DQN(network=network, gamma=0.9), 1)]
fruit = train(Forage(n_mice=2), mice, ticks=5000, seed=0).totals("fruit")[-1, 0]
print(f"actor-critic: {fruit[0]:.0f} fruit in the last 1,000 ticks")
print(f"own network: {fruit[1]:.0f} fruit in the last 1,000 ticks")
