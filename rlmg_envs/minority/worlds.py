"""The minority game's batch environment."""

from functools import partial
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, validate_integer
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.jit import aligned_zeros
from rlmg_envs.compiled.lanes import padded
from rlmg_envs.compiled.references import Constant, Flag
from rlmg_envs.compiled.stages import Phase, Split, Stage
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.encoders import (
    ConstantEncoder,
    DiscreteEncoder,
    EncodedStates,
    ObservationEncoder,
)
from rlmg_envs.core.game import Game
from rlmg_envs.core.kernel_worlds import KernelWorlds
from rlmg_envs.minority import kernels, local_payoffs, rules
from rlmg_envs.minority.network import create_neighbourhoods
from rlmg_envs.minority.payoffs import create_lottery, create_payoff_function
from rlmg_envs.minority.settings import MinoritySettings

_RENDERED_ROUND_COUNT = 120
_MUTABLE_OPTIONS = {"capacities", "capacity_shares", "capacity_schedule", "payoff"}


class MinorityWorlds(KernelWorlds):
    """Many minority games. ``board.attendance[world, resource]`` is the last round's."""

    game: MinoritySettings
    is_normalized = True

    def __init__(self, game: MinoritySettings, n_worlds: int = 1) -> None:
        n, m, n_worlds = game.n_agents, game.n_resources, validate_integer("n_worlds", n_worlds)
        has_loads = game.observation == "loads"
        recent_count = max(_RENDERED_ROUND_COUNT, game.memory if has_loads else 0)
        per_player = 48 + (8 * m * (1 + game.memory) if has_loads else 0)
        require_memory(
            n_worlds * (n * per_player + 4 * m * (recent_count + 6)),
            f"{n_worlds:,} x {n:,} players",
            "use fewer players or worlds, or a shorter memory",
        )
        super().__init__(game, n_worlds, {"player": n}, m)
        self.board = rules.Board(
            keys=self.episode_keys,
            attendance=np.zeros((n_worlds, m), np.int64),
            wins=np.zeros((n_worlds, m)),
            payoffs=np.zeros((n_worlds, m)),
            history=np.zeros(n_worlds, np.int64),
            recent=np.zeros((recent_count, n_worlds, m), np.float32),
        )
        self.state_space = spaces.Box(0, 1, (n + m,), np.float32)
        self.meaning, self._action_totals = (
            _describe_observation(game.observation, m),
            self.board.attendance,
        )
        if has_loads:
            self.observation_space = spaces.Box(0, 1, (m * (1 + game.memory),), np.float32)
        else:
            self.observation_space = spaces.Discrete(game.n_states(game.observation, game.memory))
        self._can_redirect = game.observation != "own"
        self.choices: Array = (
            aligned_zeros(self._shape, np.int64)
            if self._can_redirect
            else self.buffers.observations
        )
        """``[world, player]``: the resources of the last round."""
        self._graph, self._games = game.graph(), [game]
        self._network = self._graph and create_neighbourhoods(self._graph, n_worlds, m)
        self.kernel_state = rules.MinorityState(
            *(game.rules(), self.board, np.zeros(n_worlds, np.int64), self.choices),
            *(np.zeros(self._shape), self.buffers.actions, self.buffers.rewards),
            payoff_model=self._create_round_model(game),
        )

    def get_encoder(
        self, agents: range, observation: str | None = None, memory: Any = None
    ) -> ObservationEncoder | None:
        """``memory`` may be one for each agent."""
        observation = observation or self.game.observation
        if memory is not None and observation != "history":
            raise ConfigError(f"memory={memory!s:.40} needs observation='history'")
        if observation == "loads":
            return None
        return _MinorityEncoder(self, agents, observation, memory or self.game.memory)

    @property
    def action_rewards(self) -> Array | None:
        game = self.game
        is_individual = self._network or game.payoff == "lottery" or game.reward_delay
        if is_individual or game.observation in ("crowd", "loads") or not self.is_compiled:
            return None
        return self.board.payoffs

    def check_options(self, encoders: list[ObservationEncoder]) -> None:
        game, used = self.game, [item for item in encoders if isinstance(item, _MinorityEncoder)]
        remedy = f"would do nothing with observation={game.observation!r}; give"
        memories = [type(game).model_fields["memory"].default]
        memories += [encoder.memory for encoder in used if encoder.kind == "history"]
        if game.observation not in ("history", "loads") and game.memory not in memories:
            game.refuse_unused("memory", game.memory, f"{remedy} 'history' or 'loads'")
        kinds = {game.observation, *(encoder.kind for encoder in used)}
        if game.initial_split and kinds <= {"history", "none"}:
            game.refuse_unused("initial_split", game.initial_split, f"{remedy} another")

    def change(self, game: Game) -> None:
        options = type(game).model_fields
        changed = {name for name in options if getattr(game, name) != getattr(self.game, name)}
        if fixed := changed - _MUTABLE_OPTIONS:
            raise ConfigError(f"{', '.join(fixed)} cannot change during a run; start a new run")
        settings = cast(MinoritySettings, game)
        model = self._create_round_model(settings)
        self.kernel_state = self.kernel_state._replace(rules=settings.rules(), payoff_model=model)
        self.game, self._games = settings, [settings]
        self._invalidate_stages()

    def set_world_configs(self, games: list[MinoritySettings]) -> None:
        """Continue with the capacities of one of ``games`` in each world."""
        capacities = np.vstack([game.rules().capacities for game in games])
        world_rules = self.kernel_state.rules._replace(
            capacities=capacities, periods_per_world=len(capacities) // len(games)
        )
        self.kernel_state, self._games = self.kernel_state._replace(rules=world_rules), games
        self._invalidate_stages()

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if callable(self.game.payoff):
            model = self._create_round_model(self.game)  # Another process has yet to compile it.
            self.kernel_state = self.kernel_state._replace(payoff_model=model)
            self._invalidate_stages()

    def arrays(self) -> dict[str, Array]:
        arrays = self.board._asdict() | {"choices": self.choices, "owed": self.kernel_state.owed}
        return arrays | (self._network.arrays() if self._network else {})

    def restore(self, saved: dict[str, Array]) -> None:
        super().restore(saved)
        self.kernel_state.rounds[:] = self.ages

    def create_payoff_model(self) -> local_payoffs.MinorityPayoffs:
        state, payoff = self.kernel_state, self.game.payoff
        local = local_payoffs.create_local_loads(self._graph, self.n_worlds, self.game.n_resources)
        record = state.payoff_model.record if callable(payoff) else None
        return local_payoffs.MinorityPayoffs(
            state.rules, state.rounds, local, record, callable(payoff), payoff == "lottery"
        )

    def _create_round_model(self, game: MinoritySettings) -> Any:
        n, m, network = game.n_agents, game.n_resources, self._network
        local = local_payoffs.create_local_loads(self._graph, self.n_worlds, m)
        if callable(game.payoff):
            size = int(self._graph.degrees.max()) + 1 if self._graph else n
            loads = np.bincount(np.arange(size) % m, minlength=m)
            function = create_payoff_function(game.payoff, loads)
            if not network:
                return function
            require_memory(
                self.n_worlds * n * m, "a payoff function on this graph", "use fewer players"
            )
            results = np.zeros(self._shape), np.zeros((*self._shape, m), np.int8)
            return local_payoffs.LocalFunction(network, local, function.record, *results)
        if game.payoff != "lottery":
            return network or rules.CapacityModel()
        if network:
            return local_payoffs.LocalLottery(network, local, np.zeros(self._shape))
        return create_lottery(self.n_worlds, n, m)

    def _create_rule_stages(self) -> list[Stage]:
        game, state, buffers = self.game, self.kernel_state, self.buffers
        bounds = np.round(np.cumsum(game.initial_split or ())[:-1] * game.n_agents)
        all_agents = BufferSlice(buffers, range(self.n_worlds), range(game.n_agents))
        round_microseconds = self.n_worlds * game.n_resources / 100
        stages = [
            Stage(
                kernels.reset_game,
                Phase.RESET,
                kernels.ResetState(state, bounds.astype(int), Flag(bounds.size)),
            ),
            Stage(kernels.play_round, Phase.STEP, state, Split.WORLDS, round_microseconds),
            all_agents.create_stage(kernels.pay_players, Phase.REWARD, state, 0.2),
            *(self._network.create_stages(state) if self._network else ()),
        ]
        if game.observation == "loads":
            arrays = self.board.recent, state.rounds, self.choices, buffers.observations
            loads = kernels.LoadsState(*arrays)
            stages.append(all_agents.create_stage(kernels.observe_loads, Phase.OBSERVE, loads, 2))
        elif game.observation not in ("own", "none"):
            encoder = _MinorityEncoder(self, all_agents.agents, game.observation, game.memory)
            output = EncodedStates(buffers.observations.reshape(-1), game.n_agents)
            stages.append(encoder.create_stage(all_agents, 0, output, self.choices))
        return stages

    def _state(self) -> Array:
        resources = self.choices / (self.game.n_resources - 1)
        return np.hstack([resources, self.board.attendance / self.game.n_agents], dtype=np.float32)

    def _picture(self, world: int, focus: int | None) -> Array:
        from rlmg_envs.minority.picture import LINES, draw
        from rlmg_envs.rendering.frames import fit_image

        age = int(self.ages[world])
        rounds = np.arange(age, max(-1, age - _RENDERED_ROUND_COUNT), -1)
        past = self.board.recent[:, world].take(rounds, 0, mode="wrap")
        note = (
            ""
            if focus is None
            else f"; {self.agents[focus]} is on resource {self.choices[world, focus]}"
        )
        loads = self.board.attendance[world]
        picture = draw(
            self._games[world % len(self._games)], age, loads, past, _RENDERED_ROUND_COUNT, note
        )
        if self._graph is None:
            return picture
        colours = np.array(LINES, np.uint8)[self.choices[world] % len(LINES)]
        return np.hstack([fit_image(self.game.draw_nodes(colours, focus), len(picture)), picture])


def _describe_observation(observation: str, n_resources: int) -> str:
    return f"a minority game of {n_resources} resources with observation={observation!r}"


class _MinorityEncoder(DiscreteEncoder):
    """A discrete observation. One that is not the game's own is read from the board."""

    def __init__(
        self, worlds: MinorityWorlds, agents: range, kind: str, memory: int | tuple[int, ...]
    ) -> None:
        game, self._worlds, self._agents = worlds.game, worlds, agents
        self._state_counts: Any
        if isinstance(memory, int):
            self._state_counts = game.n_states(kind, memory)
        else:
            by_memory = {length: game.n_states(kind, length) for length in set(memory)}
            self._state_counts = np.ones(padded(len(memory)), np.int64)
            self._state_counts[: len(memory)] = [by_memory[length] for length in memory]
        super().__init__(spaces.Discrete(np.max(self._state_counts)))
        self.kind, self.memory, self.meaning = (
            kind,
            memory,
            _describe_observation(kind, game.n_resources),
        )
        self.is_shared = kind not in ("own", "crowd") and isinstance(memory, int)
        self.reads_game = (kind, memory) != (game.observation, game.memory)

    def __call__(self, observations: Array) -> Array:
        if self.is_shared and np.any(observations != observations[:, :1]):
            raise ValueError("this observation is public; give all players of a world the same one")
        return observations

    def bind(self, part: BufferSlice, first_world: int) -> tuple[EncodedStates, list[Stage]]:
        choices, stages = self._worlds.choices, []
        if part.action_rewards is not None and self.kind in ("own", "crowd"):
            # Within a chunk, only the actions buffer has the last round's choices.
            choices = part.buffers.actions
            stages.append(Stage(partial(np.copyto, choices, self._worlds.choices), Phase.REFRESH))
        elif not self.reads_game:
            return super().bind(part, first_world)
        if self.kind == "none":
            return ConstantEncoder().bind(part, first_world)
        if self.kind == "own":
            first_row = first_world * choices.shape[1] + self._agents.start
            return EncodedStates(choices.reshape(-1)[first_row:], choices.shape[1]), stages
        states = EncodedStates.allocate(part)
        return states, [*stages, self.create_stage(part, first_world, states, choices)]

    def create_stage(
        self, part: BufferSlice, first_world: int, output: EncodedStates, choices: Array
    ) -> Stage:
        """The stage that reads this observation from the board and ``choices`` into ``output``."""
        kind = Constant(rules.VIEWS.index(self.kind))
        game, origin = self._worlds.kernel_state._replace(choices=choices), self._agents.start
        state = kernels.EncoderState(game, kind, self._state_counts, first_world, origin, output)
        return part.create_stage(kernels.encode_observations, Phase.OBSERVE, state, 0.1)

    def get_state_counts(self, agent_count: int) -> Array:
        return np.resize(self._state_counts, agent_count)
