"""AgileRL's time to solve CartPole, for `search.py`: ``python search_agilerl.py SEED ENVS STEPS``.

This is the evolution of its quick start. Each agent plays STEPS a generation, in ENVS environments.
"""

import random
import sys
import time

import numpy as np
import torch
from agilerl import LocalTrainer
from agilerl.models import TrainingSpec
from agilerl.models.env import GymEnvSpec
from agilerl.population import Population

from cartpole import MOST_SECONDS, SOLVED, mean_return

if __name__ == "__main__":
    seed, n_envs, steps = map(int, sys.argv[1:])
    for reseed in random.seed, np.random.seed, torch.manual_seed:
        reseed(seed)
    torch.set_num_threads(1)
    spent, solved = 0.0, False

    def should_stop(population, target):
        """Its own rule waits for every agent. Like ours, it may stop at one, tested off the clock."""
        global spent, solved, started
        spent += time.process_time() - started
        best = max(population.agents, key=lambda agent: agent.fitness[-1])
        found = mean_return(lambda seen: best.get_action(seen, epsilon=0.0))
        print(f"{spent:.0f} s: {found:.0f}, and {best.fitness[-1]:.0f} by its own test", flush=True)
        solved = found >= SOLVED
        started = time.process_time()
        return solved or spent > MOST_SECONDS

    Population.should_stop, started = should_stop, time.process_time()
    environment = GymEnvSpec(name="CartPole-v1", num_envs=n_envs, sync=True)
    trainer = LocalTrainer("DQN", environment, TrainingSpec(pop_size=4, evo_steps=steps), hpo=True)
    agents, _ = trainer.train(verbose=False)
    print(solved, spent, sum(agent.steps for agent in agents))
