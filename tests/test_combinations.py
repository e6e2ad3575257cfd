"""Every kind of game with every kind of player under every verb. docs/learners.md lists the refusals."""

import gymnasium
import numpy as np
import pytest

from own_code import Bandit, Piles, Race, Steer
from rlmg_agents import (
    DQN,
    PPO,
    Gene,
    NaturalSelection,
    QLearning,
    Rule,
    SelfPlay,
    Training,
    evaluate,
    evolve,
    simulate,
    train,
)
from rlmg_baselines.sweeps import Group, sweep
from rlmg_envs import ConfigError, Ecosystem, MatrixGame, MinorityGame, PredatorPrey, Random
from rlmg_envs.compiled import program, stages
from stepping import assert_matches_stepping

pytestmark = pytest.mark.integration


class WinStay(Rule):
    restlessness: float = 0.5
    genes = (Gene(name="restlessness", low=0, high=1, step=0.1),)
    blind = True

    def memory(self, n_states, n_actions):
        return np.array([0, 0, n_actions])

    def choose(self, memory, state, rng):
        if memory[1] and rng.random() < self.restlessness:
            memory[0] = rng.integers(int(memory[2]))
        return int(memory[0])

    def update(self, memory, state, action, reward, next_state, terminated):
        memory[1] = reward <= 0


ARENA = PredatorPrey(n_hawks=2, n_mice=2, world_size=4, max_cycles=7, team_reward=0.5)
GAMES = {
    "minority": MinorityGame(n_agents=5),
    "graph": MinorityGame(n_agents=9, network="lattice"),
    "arena": ARENA,
    "continuous arena": ARENA.replace(actions="continuous"),
    "ecosystem": Ecosystem(
        world_size=12,
        n_start={"hawk": 2, "mouse": 4},
        n_most={"hawk": 3, "mouse": 7},
        breeding_energy=0.3,
    ),
    "plain": Race(),
    "continuous plain": Steer(),
    "arrays": Piles(),
    "third party": "CartPole-v1",
}
SMALL_PPO = PPO(hidden=(4,), rollout=4)
PLAYERS = {
    "scripted": Random(),
    "tabular": QLearning(),
    "rule": WinStay(),
    "dqn": DQN(hidden=(4,), batch_size=4),
    "ppo": SMALL_PPO,
    "self-play": SelfPlay(learner=SMALL_PPO, period=3, past=0.5),
    "arrays": Bandit(),
    "selection": NaturalSelection(),
}
TICKS = 12


def get_player(game_name, player_name):
    if (game_name, player_name) == ("third party", "tabular"):
        return QLearning(bounds=[(-3, 3)] * 4)  # CartPole's velocities are unbounded.
    return PLAYERS[player_name]


def is_refused(game, player, verb):
    return (
        (game.startswith("continuous") and player in ("tabular", "rule", "dqn", "arrays"))
        or (player == "selection" and game != "ecosystem")
        or (game == "third party" and (verb in ("simulate", "sweep") or player == "self-play"))
        or (verb == "evolve" and (game == "ecosystem" or player == "scripted"))
    )


def run_verb(verb, game, player):
    """Returns some numbers that it has measured."""
    is_id = isinstance(game, str)
    if verb == "evolve":
        source = {"make_env": lambda: gymnasium.make(game)} if is_id else {"game": game}
        return evolve(**source, learner=player, generations=2, ticks=TICKS).table["score"]
    environment = gymnasium.make(game) if is_id else game
    if verb == "simulate":
        return simulate(environment, player, TICKS, seed=0).wealth
    if verb == "sweep":
        options = {"game": environment, "players": [Group(player=player)], "seeds": 1}
        return sweep({"rounds": [TICKS, TICKS + 1]}, **options)["rounds"]
    if player is PLAYERS["selection"]:
        player = {"mouse": player}
    play = train if verb == "train" else evaluate
    return play(environment, player, TICKS, seed=0, n_worlds=1 if is_id else 2).totals()


@pytest.mark.parametrize("player", PLAYERS)
@pytest.mark.parametrize("game", GAMES)
def test_every_verb_runs_or_is_documented_as_refused(game, player):
    for verb in "train", "evaluate", "simulate", "sweep", "evolve":
        arguments = verb, GAMES[game], get_player(game, player)
        if is_refused(game, player, verb):
            with pytest.raises(ConfigError):
                run_verb(*arguments)
        else:
            values = np.asarray(run_verb(*arguments))
            assert values.size, verb
            assert np.isfinite(values).all(), verb


@pytest.mark.parametrize(
    ("game", "player"),
    [
        (game, player)
        for game in GAMES
        for player in PLAYERS
        if not {game, player} & {"arrays", "third party", "selection"}
        and not is_refused(game, player, "train")
        # A hand-written loop does not give a newborn a new table.
        and not (game == "ecosystem" and player in ("tabular", "rule"))
    ],
)
def test_compiled_loop_agrees_with_stepping(game, player):
    assert_matches_stepping(GAMES[game], PLAYERS[player], 30, n_worlds=3)


@pytest.mark.parametrize(
    ("game", "player", "expected"),
    [
        ("arena", "self-play", "compiled"),
        ("plain", "arrays", "in Python: Bandit"),
        ("arrays", "scripted", "in Python: PilesWorlds"),
    ],
)
def test_repr_names_the_parts_in_python(game, player, expected):
    assert repr(Training(GAMES[game], PLAYERS[player])).endswith(f"; {expected}>")


def test_new_pairing_or_size_compiles_nothing(monkeypatch):
    learners = QLearning(temperature=0.2, target="expected")
    train(MinorityGame(n_agents=9), learners, 2)
    train(GAMES["arena"], PLAYERS["dqn"], 2)
    train(GAMES["minority"], PLAYERS["ppo"], 5)
    train(GAMES["arena"], {"hawk": learners, "mouse": Random()}, 2)
    get_address = stages.StageKernel.get_address

    def require_compiled(kernel, state_type):
        assert kernel.is_cached(state_type), state_type
        return get_address(kernel, state_type)

    monkeypatch.setattr(stages.StageKernel, "get_address", require_compiled)
    monkeypatch.setattr(program, "_workloads", program.Counter())
    population = MinorityGame(n_agents=40, n_resources=4, payoff="linear", reward_delay=1)
    softmax = learners.replace(temperature=0.5, alpha=0.3)
    train(
        population,
        [(PLAYERS["dqn"], 3), (SMALL_PPO, 9), (softmax, 20), (Random(), None)],
        5,
        n_worlds=3,
    )
    train(PredatorPrey(), {"hawk": SMALL_PPO, "mouse": [(softmax, 2), (Random(), None)]}, 5)


SOFTMAX = QLearning(temperature=0.2, target="expected")


@pytest.mark.parametrize(
    ("game", "learners", "world_count"),
    [
        (MinorityGame(n_agents=37, observation="attendance"), SOFTMAX, 1),
        (MinorityGame(n_agents=1089, network="lattice"), QLearning(), 1),
        (Race(), QLearning(), 1),
        (MatrixGame(), QLearning(), 37),
    ],
)
def test_specialized_and_linked_kernels_give_the_same_result(
    game, learners, world_count, monkeypatch
):
    def play():
        training = train(game, learners, 300, seed=0, n_worlds=world_count, window=100)
        return training.totals(), training.populations[0].tables

    monkeypatch.setattr(stages.StageKernel, "is_cached", lambda kernel, state_type: False)
    monkeypatch.setattr(program, "SPECIALIZATION_MICROSECONDS", np.inf)
    expected = play()
    monkeypatch.setattr(program, "SPECIALIZATION_MICROSECONDS", 0)
    np.testing.assert_equal(play(), expected)
