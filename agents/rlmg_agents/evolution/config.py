"""An evolution's settings."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rlmg_agents.dqn.config import DQN
from rlmg_agents.evolution import search_space
from rlmg_agents.evolution.presets import PRESETS, TUNED_DQN, get_preset_genes
from rlmg_agents.genes import Gene
from rlmg_agents.learners import Learner
from rlmg_agents.training.environment import EnvironmentConfig
from rlmg_envs.base.config import Count, Natural, NonNegative, Probability

_TRAINING_TICKS_PER_TEST_TICK = 4


class Evolution(EnvironmentConfig):
    """The defaults are Rasmussen and Gurkan's experiment; for a third-party environment, "strong"."""

    preset: Literal["paper", "strong", "tuning"] | None = None
    """Defaults for the paper's experiment; for the best agent, as with make_env; or for its settings."""
    learner: Learner = DQN()
    """The options that do not evolve. One that is given is held, and its default gene dropped."""
    genes: tuple[Gene, ...] | None = None
    """The options that do. By default the learner's own genes."""
    species: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The species that evolve; by default all. The others are scripted."""
    population: Annotated[int, Field(ge=1, le=10**7)] | None = None
    """Individuals of each species. By default one per agent, or 16 if all species have one agent."""
    generations: Annotated[int, Field(ge=1, le=10**6)] = 60
    """Generations. Ask for more to extend a run."""
    ticks: Count = 30_000
    """Ticks for which each individual trains."""
    n_worlds: Count = 1
    """Worlds in which each individual trains at once."""
    test_ticks: Natural = 0
    """If given, the score is that of this many more ticks, played frozen in new worlds. With self-play
    it is a quarter of ticks by default."""
    replicates: Annotated[int, Field(ge=1, le=10**5)] = 1
    """Independent runs, side by side."""
    fitness: Callable[[Any], float] | None = None
    """Your own, in place of the scaled score and its penalty: a function of an Individual."""
    penalty: Literal["paper", "linear", "log", "none"] = "paper"
    """With c = cost / largest: times (1 - c)^weight, less weight x c, the same in logs, or none."""
    penalty_weight: NonNegative = 1.0
    """The penalty's weight."""
    batch_cost: NonNegative = 100.0
    """cost = parameters + batch_cost x batch size."""
    diverged_last: bool = True
    """Rank those whose networks diverged last, whatever their fitness."""
    selection: Literal["rank", "tournament", "neutral"] = "rank"
    """Neutral is the control: rank selection on a random order."""
    tournament_size: Annotated[int, Field(ge=1, le=1000)] = 3
    """Individuals in each tournament."""
    elite: Natural = 0
    """How many of the best pass on their genes unmutated."""
    rescore: bool = False
    """Judge the elite by the mean score of all their genome's trials, not by the last."""
    crossover: Probability = 0.0
    """The chance that a child takes each gene from either of two parents."""
    adaptive_steps: bool = False
    """Widen each gene's step to half its spread among the parents, while that is the larger."""
    surrogate: bool = False
    """Fit a Gaussian process to the scores so far, which chooses among mutations and recommends."""
    inherit_weights: bool = False
    """Children go on from what their parent has learnt: population-based training."""
    seed: Natural = 0
    """Decides everything."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """What is filled in here does not count as given, so `replace` works it out anew."""
        filled, explicit = vars(self), self.model_fields_set
        filled["preset"] = preset = self.preset or ("paper" if self.game else "strong")
        filled |= {name: value for name, value in PRESETS[preset].items() if name not in explicit}
        if "rescore" not in explicit and not self._can_rescore():
            filled["rescore"] = False
        if "surrogate" not in explicit and self.selection == "neutral":
            filled["surrogate"] = False
        if search_space.wraps_learner(self.learner) and not self.test_ticks:
            if "test_ticks" in explicit:
                raise ValueError(
                    "test_ticks=0: the training rewards of self-play include those of its opponents; "
                    "give more, or leave it out"
                )
            filled["test_ticks"] = max(1, self.ticks // _TRAINING_TICKS_PER_TEST_TICK)
        options = search_space.get_options(self.learner)
        if self.genes is None:
            # An option that the learner leaves as None follows the game's of that name.
            followed = {name for name, value in options.items() if value is None}
            followed &= self.game.model_fields_set if self.game else set()
            genes = get_preset_genes(preset, self.learner, self.game, self.ticks)
            genes = [gene for gene in genes if gene.name not in followed]
            filled["genes"] = search_space.select_free_genes(self.learner, genes)
            filled["learner"] = search_space.apply_given_genes(self.learner, genes)
        names = [gene.name for gene in self.search_space]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"genes has {name!r} twice; keep one")
        return self

    def validate_effects(self) -> None:
        options = search_space.get_options(self.learner)
        # The options that `DQN.tuned` sets are defaults too, which a gene may overrule.
        tuning = {name: getattr(TUNED_DQN, name) for name in TUNED_DQN.model_fields_set}
        is_tuned = all(options.get(name) == value for name, value in tuning.items())
        search_space.require_effect(self.learner, self.search_space, tuning if is_tuned else ())
        super().validate_effects()

    def unused(self) -> dict[str, str]:
        unused = {}
        if self.selection != "tournament":
            unused["tournament_size"] = "give selection='tournament'"
        if self.penalty == "none":
            unused |= dict.fromkeys(("penalty_weight", "batch_cost"), "give a penalty")
        if not self.penalty_weight:
            unused["batch_cost"] = "give a penalty_weight above 0"
        if self.fitness is not None:
            names = "penalty", "penalty_weight", "batch_cost"
            unused |= dict.fromkeys(names, "your fitness replaces the penalty, so leave it out")
        if not self.search_space:
            unused["surrogate"] = "give genes"
        unused = {name: remedy for name, remedy in unused.items() if self.differs_from_preset(name)}
        if not self._can_rescore():
            unused["rescore"] = "give an elite, and neither inherit_weights nor a fitness"
        if self.selection == "neutral":
            unused["surrogate"] = "neutral selection ignores the scores, so leave it out"
        return unused

    def _can_rescore(self) -> bool:
        return bool(self.elite) and not self.inherit_weights and self.fitness is None

    def differs_from_preset(self, name: str) -> bool:
        """Return whether the option ``name`` differs from its value in the preset."""
        default = PRESETS[self.preset or "paper"].get(name, type(self).model_fields[name].default)
        return bool(getattr(self, name) != default)

    @property
    def search_space(self) -> tuple[Gene, ...]:
        """The genes in use."""
        return self.genes or ()
