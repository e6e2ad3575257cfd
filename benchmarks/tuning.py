"""The tuning preset against Optuna's TPE, at equal environment steps, and the noise of a score.

    python benchmarks/tuning.py search METHOD TASK LEARNER   adds ten searches to tuning.csv
    python benchmarks/tuning.py report                       compares the methods in that file
    python benchmarks/tuning.py time                         one search by each of tuning and sb3
    python benchmarks/tuning.py noise TASK LEARNER

A METHOD is tuning, tpe, or sb3: TPE with Stable-Baselines3's PPO, for forage only. A TASK is forage,
cartpole or acrobot; the preset's options were chosen on the other tasks. A LEARNER is ppo or dqn; sb3 is
compared on short-ppo.

It needs Optuna, and for sb3 the train extra.

The protocol was fixed before any comparison was run. Each method has 40 trials over the preset's genes,
for each of 10 seeds. TPE runs them one by one, and returns its best trial; evolution runs 5 generations
of 8, and returns `learner()`. Each answer is retrained on 8 new seeds, and scored like a trial. A method
is clearly ahead if Welch's 95% interval of the difference over the searches excludes 0.
"""

import sys
import time
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import scipy

from rlmg_agents import DQN, PPO, Evolution, Individual, evolve
from rlmg_agents.evolution.evaluation import FitnessEvaluation, open_worlds
from rlmg_agents.evolution.generation import GenerationRunner
from rlmg_agents.evolution.search_space import apply_genes
from rlmg_agents.genes import draw_genome, express
from rlmg_baselines import analysis
from rlmg_envs import Forage, PredatorPrey

TASKS = {
    "forage": {"game": Forage()},
    "cartpole": {"make_env": "CartPole-v1"},
    "acrobot": {"make_env": "Acrobot-v1"},
    "hawk": {"game": PredatorPrey(n_hawks=1, n_mice=10, world_size=6), "species": ["hawk"]},
    "mouse": {"game": PredatorPrey(n_hawks=3, n_mice=1, world_size=6), "species": ["mouse"]},
    "lake": {"make_env": "FrozenLake-v1"},
    "pendulum": {"make_env": "Pendulum-v1"},
}
LEARNERS = {
    "ppo": {"learner": PPO(), "n_worlds": 8, "ticks": 2000},
    "short-ppo": {"learner": PPO(), "n_worlds": 8, "ticks": 500},
    "dqn": {"learner": DQN.tuned(), "ticks": 4000},
}
SEEDS, POPULATION, GENERATIONS = range(10), 8, 5
RETRAINING_SEED, RETRAINING_COUNT = 10**6, 8
RESULTS = Path("tuning.csv")


def create_config(task: str, learner: str, **options) -> Evolution:
    sizes = {"population": POPULATION, "generations": GENERATIONS}
    return Evolution(preset="tuning", **TASKS[task] | LEARNERS[learner] | sizes | options)


def score_learners(config: Evolution, learners: list, seed: int) -> list[float]:
    """Train each of ``learners`` as an individual of ``config``, in its own worlds."""
    evaluator = GenerationRunner(config.replace(population=len(learners), elite=0)).evaluator
    individuals = [Individual("", learner, 0) for learner in learners]
    evaluator.evaluate(dict.fromkeys(evaluator.sizes, individuals), seed)
    return [individual.score for individual in individuals]


def score_in_sb3(config: Evolution, learners: list[PPO], seed: int) -> list[float]:
    """Return the training reward per world of Stable-Baselines3's PPO with the same options."""
    import stable_baselines3 as sb3
    import torch

    from rlmg_envs.adapters.sb3 import SB3VecEnv

    class RewardSum(sb3.common.callbacks.BaseCallback):
        total = 0.0

        def _on_step(self) -> bool:
            self.total += self.locals["rewards"].mean()
            return self.n_calls < config.ticks

    names = {"n_steps": "rollout", "n_epochs": "epochs", "clip_range": "clip"}
    names |= {"ent_coef": "entropy_bonus", "gae_lambda": "gae_lambda", "gamma": "gamma"}
    names |= {name: name for name in ("learning_rate", "batch_size", "max_grad_norm")}
    torch.set_num_threads(1)  # Faster than two, for networks of this size.
    scores = []
    for index, learner in enumerate(learners):
        model = sb3.PPO(
            "MlpPolicy",
            SB3VecEnv("rlmg/Forage-v0", config.n_worlds, max_cycles=config.ticks + 1),
            policy_kwargs={"net_arch": list(learner.hidden), "activation_fn": torch.nn.ReLU},
            seed=seed * len(learners) + index,
            **{theirs: getattr(learner, ours) for theirs, ours in names.items()},
        )
        model.learn(config.ticks * config.n_worlds, reward_sum := RewardSum())
        scores.append(float(reward_sum.total))
    return scores


def suggest_value(trial, gene) -> float:
    if gene.integer:
        return trial.suggest_int(gene.name, int(gene.low), int(gene.high))
    return trial.suggest_float(gene.name, gene.low, gene.high)


def search_with_tpe(config: Evolution, seeds, score) -> list:
    """Run one study for each of ``seeds``. They advance together, each by one trial at a time."""
    genes = config.search_space
    samplers = [optuna.samplers.TPESampler(seed=seed) for seed in seeds]
    studies = [optuna.create_study(direction="maximize", sampler=s) for s in samplers]
    for trial_index in range(POPULATION * GENERATIONS):
        trials = [study.ask() for study in studies]
        genomes = [{gene.name: suggest_value(trial, gene) for gene in genes} for trial in trials]
        learners = [apply_genes(config.learner, express(genome, genes)) for genome in genomes]
        scores = score(config, learners, trial_index)
        for study, trial, value in zip(studies, trials, scores, strict=True):
            study.tell(trial, value)
    return [apply_genes(config.learner, express(study.best_params, genes)) for study in studies]


def search_with_preset(config: Evolution, seeds, score) -> list:
    return [evolve(config, seed=seed, progress=False).learner() for seed in seeds]


METHODS = {
    "tuning": (search_with_preset, score_learners),
    "tpe": (search_with_tpe, score_learners),
    "sb3": (search_with_tpe, score_in_sb3),
}


def run_searches(method: str, task: str, learner: str) -> None:
    config, (search, score) = create_config(task, learner), METHODS[method]
    scores = [
        np.mean(score(config, [answer] * RETRAINING_COUNT, RETRAINING_SEED + seed))
        for seed, answer in zip(SEEDS, search(config, SEEDS, score), strict=True)
    ]
    key = {"task": task, "learner": learner, "method": method}
    table = pd.DataFrame(key | {"seed": SEEDS, "score": scores})
    table.to_csv(RESULTS, mode="a", header=not RESULTS.exists(), index=False)


def print_report() -> None:
    for (task, learner), case in pd.read_csv(RESULTS).groupby(["task", "learner"], sort=False):
        scores = {method: rows.score.to_numpy() for method, rows in case.groupby("method")}
        ours = scores.pop("tuning")
        for method, theirs in scores.items():
            low, high = analysis.difference(ours, theirs).interval
            means = f"{analysis.mean(ours)} | {method} | {analysis.mean(theirs)}"
            print(f"| {task} | {learner} | {means} | {low:.3g} to {high:.3g} |")


def time_searches() -> None:
    config = create_config("forage", "short-ppo")
    for method in "tuning", "sb3":
        search, score = METHODS[method]
        score(config, [PPO(rollout=64, batch_size=256)], 0)  # Imports and compiles.
        start_time = time.perf_counter()
        search(config, SEEDS[:1], score)
        print(f"| {method} | {time.perf_counter() - start_time:.1f} s |", flush=True)


def measure_noise(task: str, learner: str, genome_count: int = 60) -> None:
    """Print the rank correlation of random genomes' scores with their frozen scores on other seeds.

    A score is from training, or from a frozen test of a quarter as many ticks. Its seed is either
    common to all genomes, or different for each.
    """
    config = create_config(task, learner, test_ticks=LEARNERS[learner]["ticks"] // 4)
    (species,), genes = GenerationRunner(config).evaluator.sizes, config.search_space
    random = np.random.default_rng(1000)
    genomes = [draw_genome(genes, random) for _ in range(genome_count)]

    def score_genome(genome, seed: int) -> tuple[float, float]:
        candidate = apply_genes(config.learner, express(genome, genes))
        with open_worlds(config, config.n_worlds) as worlds:
            run = FitnessEvaluation(
                config, worlds, {species: candidate.create_mix([candidate])}, seed
            )
            run.train()
            agent = worlds.species[species].start
            return run.average_returns(config.ticks // 2)[agent], run.compute_scores()[agent]

    def score_all(first_seed: int, step: int):
        return np.transpose([score_genome(g, first_seed + step * i) for i, g in enumerate(genomes)])

    reference = score_all(10**6, 2)[1]
    for seeds, step in {"own seeds": 2, "one seed": 0}.items():
        correlations = (
            scipy.stats.spearmanr(s, reference).statistic for s in score_all(2000, step)
        )
        print(
            f"| {task} | {learner} | {seeds} |", *(f"{r:.2f} |" for r in correlations), flush=True
        )


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    commands = {"search": run_searches, "report": print_report, "time": time_searches}
    (commands | {"noise": measure_noise})[sys.argv[1]](*sys.argv[2:])
