"""Natural selection's settings."""

from typing import Annotated, Any, Self

from pydantic import Field, InstanceOf, model_validator

from rlmg_agents.dqn.config import DQN
from rlmg_agents.evolution.search_space import require_effect, select_free_genes
from rlmg_agents.genes import Gene
from rlmg_agents.learners import Learner
from rlmg_agents.selection.population import Lineages
from rlmg_envs.core.players import Seats

_SMALL_DQN: dict[str, Any] = {"hidden": (64,), "gamma": 0.9, "batch_size": 8, "memory_size": 256}
_SMALL_DQN |= {"epsilon": 0.05, "epsilon_decay": 1}
_INDIVIDUAL_DEFAULTS = {"shared": False, "rollout": 32}  # Agents live a few hundred ticks.
_SHAPE_GENES = {"layers", "first_width", "later_width"}
_NETWORK_GENES = (
    Gene(name="first_width", low=1, high=32, step=2, integer=True),
    Gene(name="learning_rate", low=-4, high=-1.5, step=0.1, scale="power", base=10),
)


class NaturalSelection(Learner):
    """In a game with births, each agent has its own learner, which its children inherit, mutated."""

    fixed_options = ("price",)

    learner: InstanceOf[Learner] = DQN(**_SMALL_DQN)
    """Each agent's learner, before its genes are applied."""
    genome: tuple[Gene, ...] = _NETWORK_GENES
    """The genes, which founders draw at random. By default, the width and learning rate of a
    network, or else the learner's own genes, except for options that the learner was given."""
    price: Annotated[float, Field(ge=0, le=1e9)] = 2e-6
    """Energy that each of a learner's parameters costs in a tick, in a game with upkeep."""
    inherit_weights: bool = True
    """Whether a child also starts with what its parent has learnt."""

    def __init__(self, /, **options: Any) -> None:
        """The default of ``learner`` or ``genome`` adapts to the other, if only that is given."""
        learner = options.get("learner")
        if isinstance(learner, Learner):
            if "genome" not in options:
                options["genome"] = _get_default_genome(learner)
            unset = type(learner).model_fields.keys() - learner.model_fields_set
            defaults = {
                name: value for name, value in _INDIVIDUAL_DEFAULTS.items() if name in unset
            }
            options["learner"] = learner.replace(**defaults)
        elif learner is None and isinstance(options.get("genome"), list | tuple):
            names = {gene.name for gene in options["genome"] if isinstance(gene, Gene)}
            names |= {"hidden"} if names >= _SHAPE_GENES else set()
            options["learner"] = DQN(**{n: v for n, v in _SMALL_DQN.items() if n not in names})
        super().__init__(**options)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [gene.name for gene in self.genome]
        if len(set(names)) < len(names):
            raise ValueError(f"genome has {names}; give each gene once")
        if getattr(self.learner, "shared", False):
            raise ValueError("shared=True: each animal has its own learner, so give shared=False")
        return self

    def validate_effects(self) -> None:
        require_effect(self.learner, self.genome)
        super().validate_effects()

    def join(self, seats: Seats) -> Lineages:
        return Lineages(self, seats)


def _get_default_genome(learner: Learner) -> tuple[Gene, ...]:
    genes = learner.default_genes(None)
    if {gene.name for gene in _NETWORK_GENES} <= {gene.name for gene in genes}:
        # The width gene keeps the depth of a given ``hidden``, so it does not overrule it.
        return tuple(gene for gene in _NETWORK_GENES if gene.name not in learner.model_fields_set)
    return select_free_genes(learner, genes)
