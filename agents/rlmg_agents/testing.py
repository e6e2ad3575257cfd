"""`check_learner`: conformance tests for the learner protocol."""

import copy
import inspect
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from rlmg_agents.learners import Learner, Snapshot
from rlmg_agents.rules import Rule
from rlmg_agents.runs.files import Record
from rlmg_agents.training.training import Training
from rlmg_envs import ConfigError, Game, MinorityGame
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.plain_rng import RandomStream
from rlmg_envs.compiled.rng import Purpose, derive
from rlmg_envs.core.players import Seats
from rlmg_envs.core.worlds import Transition
from rlmg_envs.testing import are_equal, forbid_global_generators, require, require_agreement

_SMALL_GAME = MinorityGame(n_agents=5)


def check_learner(learner: Learner, game: Game = _SMALL_GAME, ticks: int = 100) -> None:
    """Test ``learner`` for ``ticks`` ticks of ``game``, and raise AssertionError at a violation.

    It is trained, checkpointed, saved, frozen and evolved, and must be reproducible from a seed.
    """

    def start(players: Any = learner) -> Training:
        return Training(game, players, seed=0, n_worlds=2)

    with forbid_global_generators("the learner"):
        if isinstance(learner, Rule):
            compare_with_interpreted(learner, game, ticks)
        trained, stepped, untrained = start().run(ticks), start(), start()
    require(
        not are_equal(_get_learned_state(trained), _get_learned_state(untrained)),
        f"nothing was learnt in {ticks} ticks",
    )
    list(stepped.play(ticks))
    require(
        are_equal(_get_outcome(trained), _get_outcome(stepped)),
        "one seed gave two trainings; draw only from self.rng, rng or the seats' keys",
    )
    snapshot = trained.population().snapshot()
    with tempfile.TemporaryDirectory() as directory:
        trained.checkpoint().write(Path(directory, "checkpoint"))
        untrained.restore(Record.read(Path(directory, "checkpoint")))
        snapshot.save(Path(directory, "agents"))
        saved = Snapshot.from_record(Record.read(Path(directory, "agents")), snapshot.code)
    learned_state = _get_learned_state(trained)
    require(
        are_equal(_get_outcome(untrained.run(ticks)), _get_outcome(trained.run(ticks))),
        "a restored checkpoint continues differently; list all that changes in arrays()",
    )
    require(are_equal(saved.arrays, snapshot.arrays), "a snapshot changed; it must be a copy")
    require(
        are_equal(_get_learned_state(start(saved)), learned_state),
        "saved agents differ after loading",
    )
    frozen = start(saved.frozen()).groups
    require(not any(group.policy.learning for group in frozen), "frozen agents continue to learn")
    _check_genes(learner, game, trained)


def compare_with_interpreted(rule: Rule, game: Game, ticks: int) -> None:
    """Play ``rule`` in ``game`` for ``ticks`` ticks, and compare each call interpreted and compiled."""
    Training(game, _ComparedRule(rule), seed=0, n_worlds=2).run(ticks)


@dataclass(frozen=True)
class _ComparedRule:
    rule: Rule

    def join(self, seats: Seats) -> "_ComparedPopulation":
        return _ComparedPopulation(self.rule, seats)


class _ComparedPopulation:
    """Each interpreted call starts from the compiled memory, so rounding does not accumulate."""

    def __init__(self, rule: Rule, seats: Seats) -> None:
        self._rule, self._seats = rule, seats
        self._compiled = cast(Any, rule.join(seats))
        self._memory = self._compiled.arrays()["memory"]
        memory = np.empty_like(self._memory)
        memory[:] = self._compiled.build_memories([rule])[0]
        for slot, rng in self._make_streams(derive(seats.keys, Purpose.BIRTH)):
            rule.start(memory[slot], rng)
        self._compare("start", {"memory": memory}, {})

    def act(self, observations: Array, masks: Array | None = None) -> Array:
        compiled, memory = self._compiled, self._memory.copy()
        self._states, expected = self._get_states(observations), np.zeros(self._seats.shape)
        for slot, rng in self._make_streams(
            derive(self._seats.keys, Purpose.CHOICE, compiled.tick)
        ):
            extras = self._select_mask(self._rule.choose, "mask", masks, slot)
            expected[slot] = self._rule.choose(
                memory[slot], _get_entry(self._states, slot), rng, **extras
            )
        actions: Array = compiled.act(observations, masks)
        choices = expected.astype(np.int64)
        if masks is not None:
            indices = choices.clip(0, self._seats.n_actions - 1)[..., None]
            is_allowed = np.take_along_axis(self._seats.allowed(masks), indices, 2)[..., 0]
            choices = np.where(is_allowed, choices, actions)
        self._compare("choose", {"action": choices, "memory": memory}, {"action": actions})
        return actions

    def learn(self, transition: Transition) -> None:
        memory, next_states = (
            self._memory.copy(),
            self._get_states(transition.next_observations),
        )
        rewards, terminated = transition.rewards.astype(float), transition.terminated
        fields = self._states, transition.actions, rewards, next_states, terminated
        for slot in map(tuple, np.argwhere(self._seats.presence(transition.present))):
            extras = self._select_mask(self._rule.update, "next_mask", transition.next_masks, slot)
            self._rule.update(
                memory[slot], *(_get_entry(field, slot) for field in fields), **extras
            )
        self._compiled.learn(transition)
        self._compare("update", {"memory": memory}, {})

    def _get_states(self, observations: Array) -> Array:
        return observations if self._rule.observes_vectors else self._compiled.states(observations)

    def _select_mask(
        self, method: Callable[..., Any], name: str, masks: Array | None, slot: tuple[int, ...]
    ) -> dict[str, Any]:
        """Return the keyword argument ``name`` for ``slot``, if ``method`` has that parameter."""
        mask = np.ones(self._seats.n_actions, bool) if masks is None else masks[slot]
        return {name: mask} if name in inspect.signature(method).parameters else {}

    def _make_streams(self, world_keys: Array) -> Iterator[tuple[tuple[int, ...], RandomStream]]:
        for slot, key in np.ndenumerate(derive(world_keys[:, None], np.array(self._seats.agents))):
            yield slot, RandomStream(key)

    def _compare(self, method: str, expected: dict[str, Array], actual: dict[str, Array]) -> None:
        pair = expected, actual | {"memory": self._memory}
        by_slot = (
            {name: np.concatenate(array) for name, array in arrays.items()} for arrays in pair
        )
        require_agreement(f"{type(self._rule).__name__}.{method}", *by_slot)


def _get_entry(array: Array, slot: tuple[int, ...]) -> Any:
    """Return one agent's entry: a Python number, or an array."""
    return array[slot] if array.ndim > len(slot) else array[slot].item()


def _get_learned_state(training: Training) -> list[dict[str, Array]]:
    population = training.population()
    return copy.deepcopy(list(population.inherited_state(range(population.seats.shape[1]))))


def _get_outcome(training: Training) -> tuple[Any, ...]:
    return training.totals(), _get_learned_state(training)


def _check_genes(learner: Learner, game: Game, parents: Training) -> None:
    seats, genes = parents.population().seats, learner.default_genes(game)
    seat = replace(seats.in_worlds(slice(1)), agents=seats.agents[:1])
    extremes = [
        learner.with_genes({gene.name: gene.extremes()[end] for gene in genes}) for end in (0, 1)
    ]
    for extreme in extremes:
        require(extreme.size(seat)["parameters"] > 0, "size() must count some parameters")
    mixed = [extremes[index % 2] for index in range(parents.worlds.n_agents)]
    with suppress(ConfigError):  # Some settings cannot evolve, and may say so.
        Training(game, learner.create_mix(mixed), seed=0).run(2)
    children, inherited_state = Training(game, learner, seed=1), _get_learned_state(parents)[-1]
    children.population().inherit({0: inherited_state})
    require(
        are_equal(_get_learned_state(children)[0], inherited_state),
        "a child does not get what it inherits",
    )
