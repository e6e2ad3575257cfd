"""Self-play in which some worlds are played against other opponents, to avoid cycling strategies.

Learners that meet only each other's latest policies can forget how to beat any other. So in some
worlds the learners play only one *side*, and past versions or scripted players play the others. The
sides are the species, or the two halves of a single species.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, InstanceOf, model_validator

from rlmg_agents.genes import Gene
from rlmg_agents.learners import Learner, Learners, Snapshot
from rlmg_agents.ppo.config import PPO
from rlmg_agents.runs.files import Record
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, Count, Probability
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.rng import Purpose, derive, generator
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.game import Game
from rlmg_envs.core.kernel_policy import KernelPolicy
from rlmg_envs.core.players import Players, Seats
from rlmg_envs.core.policy import Policy, as_policy
from rlmg_envs.core.policy_mapping import Mix, overlap

_MAX_ACTIVE_VERSIONS = 4


class SelfPlay(Learner):
    """Any learner, trained in some worlds against its past versions or against scripted players."""

    fixed_options: ClassVar[tuple[str, ...]] = ("past", "scripted")

    learner: InstanceOf[Learner] = PPO()
    """The learner to train."""
    past: Probability = 0.25
    """The share of worlds in which one side meets past versions of the others."""
    scripted: Probability | None = None
    """The share in which it meets scripted players. By default a third of the rest, if there are any."""
    stand_in: Any = None
    """The players for those worlds, if not the game's own scripted ones."""
    period: Count = 200
    """Ticks between resamplings of the sides and the past versions."""
    versions: Annotated[int, Field(ge=1, le=10_000)] = 8
    """Past versions kept, spaced evenly in the logarithm of time, as skill grows fastest at first."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.past + (self.scripted or 0) > 1 or self.past == self.scripted == 0:
            raise ValueError(
                f"past={self.past}, scripted={self.scripted}: give shares that add up to more "
                "than 0 and at most 1"
            )
        if isinstance(self.stand_in, type | str) or not isinstance(self.stand_in, Players | None):
            raise ValueError(f"stand_in={self.stand_in!r:.60}: give players, such as Random()")
        return self

    def unused(self) -> dict[str, str]:
        unused = {} if self.past else {"versions": "give a share of worlds as past"}
        return unused | (
            {"stand_in": "give it a share, as scripted"}
            if self.scripted == 0 or self.past == 1
            else {}
        )

    def join(self, seats: Seats) -> "League":
        return League(self, seats, self.learner)

    def size(self, seat: Seats) -> dict[str, int]:
        return self.learner.size(seat)

    def default_genes(self, game: Game | None) -> tuple[Gene, ...]:
        return self.learner.default_genes(game)

    def with_genes(self, values: Mapping[str, float]) -> Self:
        """Return a copy with these gene ``values``. Those that are not its options go to `learner`."""
        direct = {name: value for name, value in values.items() if name in type(self).model_fields}
        rest = {name: value for name, value in values.items() if name not in direct}
        return self.replace(**direct, learner=self.learner.with_genes(rest))

    @classmethod
    def create_mix(cls, learners: Sequence[Self]) -> Mix:
        return [(_EvolvingSelfPlay(learner), 1) for learner in learners]


@dataclass(frozen=True)
class _EvolvingSelfPlay:
    """Self-play for one individual of an evolution, in which a divergence is flagged, not raised."""

    config: SelfPlay

    def join(self, seats: Seats) -> "League":
        mix: Any = self.config.learner.create_mix([self.config.learner])
        return League(self.config, seats, mix[0][0] if isinstance(mix, Sequence) else mix)


def _assign_sides(species: Mapping[str, range]) -> Array:
    """Return the side of each agent, ``[agent]``."""
    sizes = [len(seats) for seats in species.values()]
    if sum(sizes) < 2:
        raise ConfigError(
            "self-play needs opponents, and this game has one agent; train without SelfPlay"
        )
    sizes = sizes if len(sizes) > 1 else [sizes[0] // 2, sizes[0] - sizes[0] // 2]
    return np.repeat(np.arange(len(sizes)), sizes)


class _Opponent(NamedTuple):
    """A policy that plays some of a league's worlds and agents, which count from the league's first."""

    policy: Policy
    worlds: range
    agents: range


class _MergeState(NamedTuple):
    """The arrays are flattened parts of step buffers."""

    is_opponent: Array
    """``[world, agent]``"""
    stride: int
    actions: Array
    opponent_actions: Array
    present: Array
    learner_present: Array
    opponent_present: Array
    is_after_step: bool


@StageKernel
def _merge_opponents(state: _MergeState, span: Span) -> None:
    """Before a step, the opponents' actions replace the learners'. After it, each gets its outcomes."""
    axis_count = state.actions.size // len(state.actions)
    for world in range(span.world_start, span.world_stop):
        for agent in range(span.agent_start, span.agent_stop):
            row, is_opponent = world * state.stride + agent, state.is_opponent[world, agent]
            for index in range(row * axis_count, (row + is_opponent) * axis_count):
                if state.is_after_step:  # In turn-based play, an outcome is of an earlier move.
                    put(state.opponent_actions, index, get(state.actions, index))
                else:
                    put(state.actions, index, get(state.opponent_actions, index))
            is_present = get(state.present, row) if state.present.size else 1
            put(state.learner_present, row, is_present > is_opponent)
            put(state.opponent_present, row, is_present & is_opponent)


class League(KernelPolicy, Learners):
    """`learners` control all its agents, but are marked absent wherever an opponent plays.

    Saving, freezing and inheritance are delegated to them.
    """

    def __init__(self, config: SelfPlay, seats: Seats, learner: Any) -> None:
        super().__init__(config, seats)
        self._sides = _assign_sides(seats.worlds.species)
        has_scripts = config.stand_in or seats.worlds.scripted()
        default_share = (1 - config.past) / 3 if has_scripts else 0.0
        self._shares = np.cumsum(
            [default_share if config.scripted is None else config.scripted, config.past]
        )
        self._scripted_players = (
            self._find_scripted_players() if self._shares[0] or not config.past else []
        )
        self.learners: Learners = learner.join(seats)
        self.observation_encoder = self.learners.observation_encoder
        self.versions: dict[int, Snapshot] = {}
        """By the tick at which each was taken."""
        self._opponents: list[_Opponent] = []
        self._is_opponent = np.zeros(seats.shape, bool)
        self._base_revision, self._period_index = 0, 0
        self._save_version()
        self._sample_opponents()

    @property
    def kernel_revision(self) -> int:  # type: ignore[override]
        return self._base_revision + sum(policy.kernel_revision for policy in self._list_policies())

    def create_kernel_stages(self, part: BufferSlice) -> list[Stage]:
        if not self.learning:
            return self.learners.get_stages(part)
        buffers = part.buffers
        opponent_actions = buffers.actions.copy()
        learner_present, opponent_present = np.zeros((2, *buffers.rewards.shape), bool)
        stages = self.learners.get_stages(part.with_buffers(present=learner_present))
        opponent_part = part.with_buffers(actions=opponent_actions, present=opponent_present)
        for policy, worlds, agents in self._opponents:
            ranges = (
                part.worlds[worlds.start : worlds.stop],
                part.agents[agents.start : agents.stop],
            )
            policy_part = replace(opponent_part, worlds=ranges[0], agents=ranges[1])
            # Its blocks of lanes need not line up with the learners'.
            stages += [
                replace(stage, split=Split.WORLDS) if stage.split is Split.AGENTS else stage
                for stage in policy.get_stages(policy_part)
            ]
        arrays = (
            buffers.actions,
            opponent_actions,
            buffers.present,
            learner_present,
            opponent_present,
        )
        merge = _MergeState(self._is_opponent, part.stride, *map(part.flatten, arrays), False)  # type: ignore[call-arg, arg-type]
        split = merge._replace(is_after_step=True)
        return [
            *stages,
            part.create_stage(_merge_opponents, Phase.ACT, merge, 2, Split.WORLDS, self.clock),
            part.create_stage(_merge_opponents, Phase.REWARD, split, 2, Split.WORLDS),
        ]

    def track_births(self) -> None:
        self.learners.track_births()

    def begin_episodes(self, is_starting: Array) -> None:
        self.learners.begin_episodes(is_starting)

    def reserve_ticks(self, tick_count: int) -> None:
        self.learners.reserve_ticks(tick_count)

    def begin_chunk(self, tick_count: int) -> int:
        if self.learning:
            self._start_period_if_due()
            tick_count = min(tick_count, self.config.period - self.tick % self.config.period)
        for policy in self._list_policies():
            tick_count = policy.begin_chunk(tick_count)
        return tick_count

    def end_chunk(self) -> None:
        for policy in self._list_policies():
            policy.end_chunk()
        if self.learning:
            self._start_period_if_due()

    def _list_policies(self) -> list[Policy]:
        return [self.learners, *(opponent.policy for opponent in self._opponents)]

    def _start_period_if_due(self) -> None:
        if self.tick // self.config.period > self._period_index:
            self._save_version()
            self._sample_opponents()

    @property
    def diverged(self) -> Array:
        return self.learners.diverged

    def metrics(self) -> dict[str, float]:
        return self.learners.metrics()

    def snapshot(self, agents: slice = slice(None), memory: bool = False) -> Snapshot:
        return self.learners.snapshot(agents, memory)

    def freeze(self, epsilon: float | None = None) -> None:
        self.learners.freeze(epsilon)
        self._base_revision = self.kernel_revision + 1
        self.learning, self._opponents = False, []

    def inherited_state(self, agents: range) -> list[dict[str, Array]]:
        return self.learners.inherited_state(agents)

    def inherit(self, offspring: Mapping[int, dict[str, Array]]) -> None:
        self.learners.inherit(offspring)

    def state(self) -> dict[str, Array]:
        record = Record(arrays={"ticks": np.array([self.tick, *self.versions])})
        record.add("learners", self.learners.state())
        for tick, version in self.versions.items():
            record.add(f"version_{tick}", version.arrays)
        for index, opponent in enumerate(self._opponents):
            record.add(f"stand_in_{index}", opponent.policy.state())
        return record.arrays

    def restore(self, state: dict[str, Array]) -> None:
        record, (self.clock[0], *ticks) = Record(arrays=state), state["ticks"].tolist()
        self.learners.restore(record.part("learners"))
        template = self.learners.frozen()
        self.versions = {
            tick: replace(template, arrays=record.part(f"version_{tick}")) for tick in ticks
        }
        self._sample_opponents()
        for index, opponent in enumerate(self._opponents):
            opponent.policy.restore(record.part(f"stand_in_{index}"))

    def _find_scripted_players(self) -> list[tuple[Players, range]]:
        seat_range, worlds, scripts = self.seats.agents, self.seats.worlds, []
        for name, seats in worlds.species.items():
            if agents := overlap(seat_range, seats):
                if not (players := self.config.stand_in or worlds.scripted().get(name)):
                    raise ConfigError(f"this game has no scripted {name}; give a stand_in")
                players.join(replace(self.seats, agents=agents))  # Validate before the run starts.
                scripts.append((players, agents))
        return scripts

    def _save_version(self) -> None:
        """Save a frozen copy. Above the limit, drop the version whose neighbours are closest in
        time.
        """
        if self.config.past and not self.diverged.any():
            self.versions[self.tick] = self.learners.frozen()
        if len(self.versions) > self.config.versions:
            ticks = list(self.versions)
            times = np.log(np.add(ticks, self.config.period))
            del self.versions[ticks[1 + (times[2:] - times[:-2]).argmin() if len(ticks) > 2 else 0]]

    def _sample_opponents(self) -> None:
        """Draw this period's sides and opponents.

        Leagues with the same settings make the same draws, so each world keeps one side of
        learners. Shares are rounded stochastically, and so hold in the long run even for a single
        world.
        """
        self._period_index = n_periods = self.tick // self.config.period
        self._base_revision = self.kernel_revision + 1
        # New keys, or the new opponents would repeat their draws in each period.
        seats = replace(self.seats, keys=derive(self.seats.keys, Purpose.LEAGUE, n_periods))
        random = generator(seats.keys, Purpose.LEAGUE)
        n_worlds, n_sides = seats.shape[0], self._sides[-1] + 1
        n_scripted, n_with_opponents = (
            (self._shares * n_worlds + random.random()).astype(int).tolist()
        )
        worlds = np.arange(n_worlds)[:, None]
        learns = (worlds + random.integers(n_sides)) % n_sides == self._sides[seats.index[1]]
        self._is_opponent[:] = (worlds < n_with_opponents) & ~learns

        def create_opponent(players: Players, worlds: slice, agents: range) -> _Opponent:
            policy = as_policy(players.join(replace(seats, agents=agents).in_worlds(worlds)))
            first_agent = seats.agents.start
            indices = range(agents.start - first_agent, agents.stop - first_agent)
            return _Opponent(policy, range(n_worlds)[worlds], indices)

        self._opponents = [
            create_opponent(players, slice(n_scripted), agents)
            for players, agents in (self._scripted_players if n_scripted else ())
        ]
        # Each version plays a range of worlds, with one for each side if there are enough.
        count = min(
            -(-(n_with_opponents - n_scripted) // n_sides), len(self.versions), _MAX_ACTIVE_VERSIONS
        )
        spans = pairwise(np.linspace(n_scripted, n_with_opponents, count + 1).astype(int).tolist())
        for tick, span in zip(random.permutation(list(self.versions)), spans, strict=False):
            self._opponents.append(create_opponent(self.versions[tick], slice(*span), seats.agents))
