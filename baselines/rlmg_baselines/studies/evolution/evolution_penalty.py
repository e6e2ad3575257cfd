"""What the penalty saves, and what it costs

Fitness is multiplied by (1 - cost / largest cost) to the power of the weight. The score is a late
champion's reward among scripted players.
"""

import numpy as np
import pandas as pd

from rlmg_agents import Evolution
from rlmg_agents.plots import band, curve, label
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, cannot_refute
from rlmg_baselines.report.tables import select_rows
from rlmg_baselines.studies.evolution import interval, late
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables

_SHORTFALL = "these runs are a ninth as long as the paper's, and rank diverged networks last"


def run(lab: Lab) -> Tables:
    short = lab.scale(
        Evolution(generations=20, ticks=10_000, replicates=8),
        Evolution(generations=4, ticks=300, replicates=3),
    )
    individuals, skills = [], []
    for weight in 0, 1, 4:
        name, config = f"weight_{weight}", short.replace(penalty_weight=weight)
        evolved = lab.evolve(name, config)
        last = list(range(config.generations))[-max(1, config.generations // 4) :]
        individuals.append(evolved.table.assign(weight=weight))
        skills.append(lab.trials(name, evolved).against_scripted(last).assign(weight=weight))
    return {"lives": pd.concat(individuals), "skills": pd.concat(skills)}


def judge(tables: Tables) -> Claims:
    none, paper, heavy = (
        np.log2(late(part, "parameters")).mean(axis=1)
        for _, part in tables["lives"].groupby("weight")
    )
    saved, more = analysis.difference(none, paper), analysis.difference(none, heavy)
    yield Claim(
        "The paper's penalty, of weight 1, shrinks the networks",
        "a downward pressure",
        f"{interval(saved)} halvings of the parameter count; {interval(more)} at weight 4",
        cannot_refute(above("halvings against weight 0", saved), _SHORTFALL),
    )


def draw(tables: Tables, page: Page) -> None:
    individuals = tables["lives"]
    table = pd.DataFrame(
        {
            "parameters": individuals.groupby("weight").apply(late, "parameters").stack(),
            "score": tables["skills"].groupby(["weight", "replicate", "species"]).score.mean(),
        }
    ).reset_index()
    caption = "Bands and bars are one standard error across replicates."
    axes = page.figure("penalty", caption, 2, 2, size=(5, 3.1))
    for top, bottom, species in (axes[0], axes[2], "hawk"), (axes[1], axes[3], "mouse"):
        for weight, part in select_rows(individuals, species=species).groupby("weight"):
            band(top, part, "generation", "parameters", label=f"weight {weight}")
        label(top, "generation", "parameters", species, ylim=(0, None))
        curve(
            bottom,
            select_rows(table, species=species),
            "weight",
            "score",
            color="#555555",
            markersize=5,
        )
        names = "weight of the penalty", "reward per agent and 1,000 ticks", f"{species} skill"
        label(bottom, *names, xticks=[0, 1, 4])
    caption = "Size, and reward per agent and 1,000 ticks, in the last quarter of the generations."
    page.means(caption, table.groupby(["species", "weight"])[["parameters", "score"]])
