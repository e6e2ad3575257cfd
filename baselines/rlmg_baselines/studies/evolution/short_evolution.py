"""A short evolution

Ten mice each learn to tell fruit from poison with a DQN of their own. The best pass on their
weights, with mutated hyperparameters and sizes. Fitness has a penalty for each parameter.
"""

from rlmg_agents import DQN, Evolution, train
from rlmg_baselines.report.evolution import describe, tabulate_first_and_last
from rlmg_baselines.studies.lab import Lab, Page, Tables
from rlmg_envs import Forage

_GAME = Forage(n_mice=10)


def compile_kernels() -> None:
    """Compile its kernels into the cache."""
    train(_GAME, DQN(), 1, seed=0)


def run(lab: Lab) -> Tables:
    # One run's champions go up and down by chance, so the figures are means of several.
    replicates, generations, ticks = lab.scale((4, 12, 1000), (1, 2, 100))
    config = Evolution(
        game=_GAME,
        preset="strong",
        replicates=replicates,
        generations=generations,
        ticks=ticks,
        test_ticks=ticks,
    )
    return {"champions": lab.trials("evolution", lab.evolve("evolution", config))}


def draw(tables: Tables, page: Page) -> None:
    evolved = tables["champions"].evolved
    describe(page, evolved, tables["champions"])
    caption, means = tabulate_first_and_last(evolved)
    page.tables[caption] = means
