"""Does private payoff select an efficient population?

1,001 Q-learners evolve alpha, gamma and epsilon on their own wins, with no charge for size. In one
game they see their own last resource; in the other, past winners, and memory evolves too. The
question is ours, so there is no claim to judge.
"""

from itertools import product

import pandas as pd

from rlmg_agents import Evolution, QLearning
from rlmg_agents.evolution.figures import genes_figure
from rlmg_agents.plots import GUIDE, SIGMA, band, label
from rlmg_baselines import analysis
from rlmg_baselines.studies.evolution import interval, late
from rlmg_baselines.studies.lab import Lab, Page, Tables
from rlmg_envs import MinorityGame

_VIEWS, _RULES = ("own", "history"), ("rank", "neutral")


def run(lab: Lab) -> Tables:
    game, generations = MinorityGame(n_agents=lab.scale(1001, 101)), lab.scale(40, 10)
    base = Evolution(game=game, penalty="none", generations=generations, ticks=10_000)
    runs = {}
    for view, rule in product(_VIEWS, _RULES):
        learner = QLearning().replace(observation=view)
        config = base.replace(learner=learner, selection=rule, replicates=lab.scale(8, 3))
        runs[f"{view}_{rule}"] = lab.evolve(f"minority_{view}_{rule}", config)
    return runs


def draw(tables: Tables, page: Page) -> None:
    caption = "The population's sigma/N in the second half of each generation. Dashed: random play."
    axes, changes = page.figure("minority_crowd", caption, 1, 2, size=(5, 3.1), sharey=True), []
    for panel, view in zip(axes, _VIEWS, strict=True):
        selected, neutral = (tables[f"{view}_{rule}"].table for rule in _RULES)
        page.figures[f"minority_{view}_genes"] = (
            genes_figure(selected, tables[f"{view}_rank"].config.search_space, neutral),
            f"Observation: {view}. Dotted lines are the neutral control.",
        )
        band(panel, selected, "generation", "crowd_sigma", label="selected")
        band(panel, neutral, "generation", "crowd_sigma", label="neutral")
        panel.axhline(0.5 / selected.individual.nunique() ** 0.5, **GUIDE)
        label(panel, "generation", SIGMA, f"observation: {view}", yscale="log")
        row = {
            name: interval(analysis.difference(late(selected, column), late(neutral, column)))
            for name, column in (("log10 epsilon", "u_epsilon"), ("sigma/N", "crowd_sigma"))
        }
        changes.append({"observation": view} | row)
    page.tables["Under selection minus neutral, with 95% intervals."] = pd.DataFrame(changes)
