"""Which genes apply to a learner, and the learner that a genome stands for.

A learner that wraps another, as `SelfPlay` does, has the options of both under their own names.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rlmg_agents.genes import Gene
from rlmg_agents.learners import Learner
from rlmg_envs.base.config import Config, ConfigError


def list_learners(learner: Learner) -> list[Learner]:
    """Return ``learner`` and any that it wraps, the outermost first."""
    inner = [
        item for _, value in learner if isinstance(value, Learner) for item in list_learners(value)
    ]
    return [learner, *inner]


def wraps_learner(learner: Learner) -> bool:
    """Return whether an option of ``learner`` is another learner."""
    return len(list_learners(learner)) > 1


def get_options(learner: Learner) -> dict[str, Any]:
    """Return the options of ``learner`` and of any that it wraps, by name."""
    pairs = (pair for item in reversed(list_learners(learner)) for pair in item)
    return {name: value for name, value in pairs if not isinstance(value, Learner)}


def apply_genes(base: Learner, values: Mapping[str, Any]) -> Learner:
    """Return ``base`` with these ``values`` of its genes. ``part.name`` is an option of an option."""
    direct = {name: value for name, value in values.items() if "." not in name}
    parts: dict[str, Any] = {}
    for path in sorted(values.keys() - direct.keys()):
        part, _, name = path.partition(".")
        config = parts.get(part, get_options(base).get(part, getattr(base, part, None)))
        if not isinstance(config, Config):
            raise ConfigError(f"gene {path} needs a {part} that has options; give a Config")
        parts[part] = config.replace(**{name: values[path]})
    # A gene at its bound may leave another option without effect, as gamma = 0 does.
    learner = _replace_options(base, parts).with_leniency(True)
    return learner.with_genes(direct).with_leniency(base.is_lenient)


def list_corners(genes: Sequence[Gene]) -> list[dict[str, float]]:
    """Return every gene's minimum value, and every gene's maximum."""
    return [{gene.name: gene.extremes()[end] for gene in genes} for end in (0, 1)]


def find_controlled_options(gene: Gene, base: Learner, genes: Sequence[Gene]) -> set[str]:
    """Return the options that differ between the bounds of ``gene``, at either of the `list_corners`."""
    names = set()
    for corner in list_corners(genes):
        low, high = (apply_genes(base, corner | {gene.name: end}) for end in gene.extremes())
        low_options, high_options = get_options(low), get_options(high)
        changed = {name for name, value in low_options.items() if value != high_options[name]}
        names |= changed - (_list_unused(low) & _list_unused(high))
    return names


def select_free_genes(base: Learner, genes: Sequence[Gene]) -> tuple[Gene, ...]:
    """Return those ``genes`` that would overrule none of the options that ``base`` was given."""
    explicit = _list_explicit(base)
    free = [gene for gene in genes if gene.name not in explicit]
    return tuple(gene for gene in free if not find_controlled_options(gene, base, free) & explicit)


def apply_given_genes(base: Learner, genes: Sequence[Gene]) -> Learner:
    """Return ``base`` as if its given options were values of ``genes``, with all that implies."""
    options, explicit = get_options(base), _list_explicit(base)
    values = {gene.name: options[gene.name] for gene in genes if gene.name in explicit}
    return base.with_genes({name: value for name, value in values.items() if value is not None})


def require_effect(
    base: Learner, genes: Sequence[Gene], preset_options: Collection[str] = ()
) -> None:
    """Refuse a gene that would do nothing, and an option of ``base`` that a gene would overrule.

    ``preset_options`` names those that the user did not choose, which may be overruled.
    """
    controlled = {gene.name for gene in genes}
    for gene in genes:
        controlled |= (names := find_controlled_options(gene, base, genes))
        if gene.low < gene.high and not names:
            raise ConfigError(f"gene={gene.name!r} would do nothing for this learner; leave it out")
    controlled -= {*(gene.name.rpartition(".")[0] for gene in genes), *preset_options}
    fields = {n: f for item in list_learners(base) for n, f in type(item).model_fields.items()}
    for name, value in sorted(get_options(base).items()):
        if name not in controlled or fields[name].is_required() or value == fields[name].default:
            continue
        reset = _replace_options(base, {name: fields[name].default})
        if all(
            apply_genes(base, corner) == apply_genes(reset, corner)
            for corner in list_corners(genes)
        ):
            raise ConfigError(f"{name}={value!r:.60} is overruled by genes; give one or the other")


def _replace_options(learner: Learner, changes: Mapping[str, Any]) -> Learner:
    """Give each of ``changes`` to the outermost learner that has the option, with no validation."""
    direct = {name: value for name, value in changes.items() if name in type(learner).model_fields}
    rest = {name: value for name, value in changes.items() if name not in direct}
    inner = {n: _replace_options(v, rest) for n, v in learner if rest and isinstance(v, Learner)}
    return learner.model_copy(update=inner | direct)


def _list_explicit(learner: Learner) -> set[str]:
    return {name for item in list_learners(learner) for name in item.model_fields_set}


def _list_unused(learner: Learner) -> set[str]:
    return {name for item in list_learners(learner) for name in item.unused()}
