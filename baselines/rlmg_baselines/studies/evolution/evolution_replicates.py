"""Selection or drift?

Eight runs of the paper's full length, under the authors' rule. Each published finding is a contrast,
mice minus hawks, in a gene's raw value over the last quarter of the generations. Its effect is that
contrast under selection, minus the same contrast under drift alone.
"""

import pandas as pd

from rlmg_agents import DQN_GENES
from rlmg_baselines import analysis
from rlmg_baselines.analysis import Estimate
from rlmg_baselines.report.claims import Check, Claim, near
from rlmg_baselines.report.evolution import describe
from rlmg_baselines.studies.evolution import AUTHORS, FINDINGS, either_way, interval, late
from rlmg_baselines.studies.evolution.evolution_drift import control
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables

_TOLERANCE = {gene.name: 0.25 * (gene.high - gene.low) for gene in DQN_GENES}
_MAX_DIVERGED_SHARE = 0.01  # Above this share of individuals, a run counts as diverged.


def run(lab: Lab) -> Tables:
    size = lab.scale({"replicates": 8}, {"generations": 4, "ticks": 300, "replicates": 3})
    selected = lab.evolve("authors", AUTHORS.replace(**size))
    return {
        "champions": lab.trials("authors", selected),
        "selected": selected.table,
        "neutral": control(lab, selected.config.generations),
    }


def _effect(selected: pd.DataFrame, neutral: pd.DataFrame, gene: str) -> Estimate:
    arms = (late(e, f"u_{gene}").reindex(columns=["hawk", "mouse"]) for e in (selected, neutral))
    return analysis.difference(*(arm.mouse - arm.hawk for arm in arms))


def _check(effect: Estimate, gene: str) -> Check:
    side = FINDINGS[gene].side
    return side("effect", effect) if side else near("effect", effect, 0, _TOLERANCE[gene])


def judge(tables: Tables) -> Claims:
    selected = tables["selected"]
    shares = selected.groupby("replicate").diverged.transform("mean")
    untouched = selected[shares <= _MAX_DIVERGED_SHARE]
    for gene, (statement, published, _) in FINDINGS.items():
        effects = [_effect(values, tables["neutral"], gene) for values in (selected, untouched)]
        check = either_way(*(_check(effect, gene) for effect in effects))
        yield Claim(statement, published, f"effect on u {interval(effects[0])}", check)


def draw(tables: Tables, page: Page) -> None:
    describe(page, tables["champions"].evolved, tables["champions"], tables["neutral"])
    shifts = []
    for gene in DQN_GENES:
        selected, neutral = (late(tables[arm], f"u_{gene.name}") for arm in ("selected", "neutral"))
        row = {
            name: interval(analysis.difference(selected[name], neutral[name])) for name in neutral
        }
        shifts.append({"gene": gene.name} | row)
    caption = "Within each species: raw value under selection minus neutral, with 95% intervals."
    page.tables[caption] = pd.DataFrame(shifts)
