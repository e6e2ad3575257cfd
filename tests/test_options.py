"""Every option of every config and command changes the run, or is refused.

Configs and options are found by introspection. A new option fails here if it does nothing, or if
neither its type nor `OTHER_VALUES` suggests a value to try.
"""

import inspect
import itertools
import shutil
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import numpy as np
import pytest

from rlmg_agents import DQN, Evolution, Gene, LinearSchedule, QLearning, Training, evolve
from rlmg_agents.runs import jobs
from rlmg_agents.runs.settings import to_json, walk_settings
from rlmg_baselines.cli import COMMANDS, main, names
from rlmg_baselines.cli.command import Context
from rlmg_baselines.options import adjusted
from rlmg_baselines.report import html
from rlmg_baselines.saved import Saved
from rlmg_baselines.sweeps import Group
from rlmg_envs import (
    ConfigError,
    Ecosystem,
    Forage,
    Game,
    MinorityGame,
    Pinned,
    PredatorPrey,
    Species,
)
from rlmg_envs.base.code import descendants, digest, is_ours
from rlmg_envs.base.config import Config

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_scratch_folder")]
COMMAND = {n: import_module(f"rlmg_baselines.cli.{n}").main for n in COMMANDS if n != "report"}
GAMES, PLAYERS = (
    [k for k in names.kinds(role).values() if is_ours(k)] for role in ("game", "player")
)
MINORITY_GAME = MinorityGame(n_agents=9)
SMALL = {"n_agents": 9, "world_size": 5, "n_fruit": 9, "n_poison": 9, "batch_size": 8}
SMALL |= {"hidden": (8,), "rollout": 8, "period": 8, "epsilon_decay": 0.8}
SMALL |= {"learner": DQN(hidden=(8,), batch_size=8, learning_rate=0.1), "past": 0.8}
HUNTER = Species(
    n_start=2, n_most=3, eats={"mouse": 1, "grass": 0.2}, breeding_energy=1, handling_ticks=1
)
SMALL |= {"animals": {"hawk": HUNTER, "mouse": Species(n_start=8, n_most=12, breeding_energy=0.5)}}
SMALL |= {
    "patch_size": 1,
    "regrowth": 0.05,
    "genome": (Gene(name="gamma", low=0.5, high=0.9, step=0.1),),
}
OTHER_VALUES = {
    "animals": [{"mouse": Species(n_start=3, n_most=3)}],
    "eats": [{"mouse": 0.1}],
    "cone_angle": [25],
    "genome": [()],
    "capacities": [(2, 7)],
    "capacity_schedule": [((3, (7, 2)),)],
    "capacity_shares": [(0.2, 0.8)],
    "initial_split": [(1, 0)],
    "network": ["small_world"],
    "degree": [2, 8],
    "payoffs": [((1, 0), (2, 0))],
    "probabilities": [(0.1, 0.1, 0.9, 0.9)],
    "initial_shares": [(0.2, 0.8)],
    "walls": [((1, 1, 2, 2),)],
    "hidden": [(4,)],
    "initial_range": [(-9, 9)],
    "initial_table": [((0, 9), (0, 9))],
    "bounds": [((0, 0.1),)],
    "memory_size": [9],
    "game": [MinorityGame(n_agents=7), Forage(n_mice=4)],
    "learner": [QLearning(target="expected", alpha=0.9), DQN(hidden=(4,))],
    "player": [Pinned()],
    "stand_in": [Pinned()],
    "skill_opponent": [Pinned()],
    "scripted": [0.2],
    "players": [(Group(player=Pinned()),), {"hawk": Pinned()}],
    "others": [{"hawk": Pinned()}],
    "species": [("hawk",), "fox"],
    "genes": [(Gene(name="alpha", low=0.1, high=0.2, step=0.01),)],
    "name": ["gamma"],
    "fitness": [lambda individual: individual.learner.alpha],
    "grid": [{"alpha": [0.9]}],
    "points": [({"alpha": 0.9},)],
    "measure": [lambda trial, seed: {"x": 1}],
    "focus": ["hawk_0"],
    "steer": ["hawk_0"],
    "tasks": [("rlmg/Hawk-v0",)],
    "algorithms": [("dqn",)],
    "studies": [("softmax",)],
}
SAME_AS_NONE = {"observation": "own"}
TESTED_ELSEWHERE = {
    "network": "a user's torch module, in test_dqn.py",
    "discretiser": "a user's function, in test_tabular.py",
    "make_env": "in place of a game, in test_evolution.py",
    "diverged_last": "needs learners that diverge, in test_evolution.py",
    "device": "needs a GPU",
    "ignored": "only for format 1, in test_runs.py",
    "trial": "walked as a config of its own",
}


def types_in(annotation):
    if get_origin(annotation) is Annotated:
        return types_in(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for item in get_args(annotation) for kind in types_in(item)]
    return [annotation]


def other_values(config, name):
    if name in TESTED_ELSEWHERE and not (name == "network" and isinstance(config, Game)):
        return []
    current, values = getattr(config, name), list(OTHER_VALUES.get(name, ()))
    near = [current / 2, current * 2] if type(current) in (int, float) else []
    for kind in types_in(type(config).model_fields[name].annotation):
        if get_origin(kind) is Literal:
            values += get_args(kind)
        values += {
            bool: [False, True],
            int: [*(int(item) for item in near if item < 1000), 5, 2, 1],
            float: [*near, 0.7, 0.01, 50],
        }.get(kind, [])
    assert values, f"add a value for {name} to OTHER_VALUES"
    return [item for item in values if item not in (current, SAME_AS_NONE.get(name, current))]


def attempt(outcome, config, **change):
    """A digest of the run, or None if it is refused."""
    try:
        return digest(outcome(config.replace(**change)))
    except ConfigError:
        return None


def list_ineffective_options(config, outcome):
    """Those that accept other values, of which none makes a difference."""
    baseline, idle = attempt(outcome, config), []
    assert baseline == attempt(outcome, config), "only a repeatable run can show a difference"
    for name in type(config).model_fields if baseline else ():
        tried = (attempt(outcome, config, **{name: item}) for item in other_values(config, name))
        accepted = filter(None, tried)
        if next(accepted, None) == baseline and all(item == baseline for item in accepted):
            idle.append(name)
    return idle


def list_ineffective_in_any_mode(config, outcome):
    """Also under each other choice, flipped switch, or value in place of None."""
    assert attempt(outcome, config)
    baseline = list_ineffective_options(config, outcome)
    result = list(baseline)
    for name, current in config:
        values = (
            other_values(config, name) if current is None or type(current) in (bool, str) else []
        )
        accepted = (item for item in values if attempt(outcome, config, **{name: item}))
        for value in itertools.islice(accepted, 1 if current is None else None):
            idle = list_ineffective_options(config.replace(**{name: value}), outcome)
            result += [f"{item}, with {name}={value!r}" for item in idle if item not in baseline]
    return "; ".join(result)


def require_none(idle):
    assert not idle, f"accepted, and without effect: {idle}"


def small(kind):
    options = {name: value for name, value in SMALL.items() if name in kind.model_fields}
    return kind(**options)


def test_walk_detects_an_ineffective_option():
    class Idle(Config):
        loud: bool = False
        volume: float = 1.0
        tone: int = 1

    result = list_ineffective_in_any_mode(Idle(), lambda idle: idle.volume if not idle.loud else 99)
    assert result == "tone; volume, with loud=True"


class Witness:
    """Plays at random, and notes all that it is told."""

    def join(self, seats):
        self.seats, self.told, self.rng = seats, [], np.random.default_rng(0)
        return self

    def act(self, observations):
        space, shape = self.seats.action_space, self.seats.shape
        if space.shape:
            return self.rng.uniform(space.low, space.high, shape + space.shape).astype(space.dtype)
        return self.rng.integers(space.n, size=shape)

    def learn(self, transition):
        self.told.append(b"".join(np.asarray(item).tobytes() for item in transition[:6]))


@pytest.mark.parametrize("kind", GAMES, ids=lambda kind: kind.__name__)
def test_a_games_options(kind):
    def outcome(game):
        Training(game, witness := Witness(), seed=0).run(40)
        return witness.told

    require_none(list_ineffective_in_any_mode(small(kind), outcome))


def test_a_species_options():
    def outcome(hunter):
        game = small(Ecosystem).replace(animals=SMALL["animals"] | {"hawk": hunter})
        Training(game, witness := Witness(), seed=0).run(40)
        return witness.told

    require_none(list_ineffective_in_any_mode(HUNTER, outcome))


@pytest.mark.parametrize("kind", PLAYERS, ids=lambda kind: kind.__name__)
def test_a_players_options(kind):
    def outcome(game, players):
        training = Training(game, players, seed=0, n_worlds=4, window=1)
        list(training.play(60))  # Tick by tick, so that no loop is compiled for each mode.
        learners = [item for item in training.populations if hasattr(item, "snapshot")]
        return (
            training.totals(),
            training.observations,
            [item.snapshot().arrays for item in learners],
        )

    mice = small(Ecosystem).replace(animals={"mouse": SMALL["animals"]["mouse"]})
    for game in MINORITY_GAME, small(PredatorPrey), small(Forage), mice:
        if attempt(partial(outcome, game), small(kind)):
            require_none(list_ineffective_in_any_mode(small(kind), partial(outcome, game)))
            return
    pytest.fail(f"{kind.__name__} plays none of these games")


LINEAGE = Evolution(game=MINORITY_GAME, learner=QLearning(), generations=3, ticks=20)


def evolved(config):
    table = evolve(config).table
    return table.drop(columns=table.columns.intersection(["seconds"])).to_csv()


@pytest.mark.slow
def test_an_evolutions_options():
    require_none(list_ineffective_in_any_mode(LINEAGE, evolved))


def test_a_genes_options():
    gene = Gene(name="alpha", low=0.1, high=0.9, step=0.2)
    require_none(
        list_ineffective_in_any_mode(gene, lambda gene: evolved(LINEAGE.replace(genes=[gene])))
    )


PAIR = PredatorPrey(n_hawks=2, n_mice=2, world_size=4, n_cones=2)
SHORT = {
    "simulate": {"game": MINORITY_GAME, "rounds": 20},
    "sweep": {"game": MINORITY_GAME, "rounds": 20, "seeds": 1},
    "train": {"game": PAIR, "learner": DQN(hidden=(8,), batch_size=4), "ticks": 8},
    "evaluate": {"game": PAIR, "ticks": 30, "n_worlds": 3},
    "watch": {"game": PAIR, "ticks": 2},
}
"""The others take long, and are judged by the first jobs that they set out to do."""


class PlannedError(Exception):
    pass


@pytest.mark.parametrize("name", sorted(COMMAND.keys() - {"evolve"}))
def test_a_commands_own_options(name, monkeypatch, capsys):
    def stop(plans, *rest):
        raise PlannedError([next(plan).work for plan in plans])

    def outcome(settings):
        shutil.rmtree("out", ignore_errors=True)
        capsys.readouterr()
        try:
            COMMAND[name].run(
                settings,
                Context(Path("out"), object() if name not in SHORT else None, lambda name: None),
            )
        except PlannedError as planned:
            return planned.args
        results = sorted(path for path in Path("out").iterdir() if path.suffix in (".csv", ".gif"))
        return capsys.readouterr().out, [path.read_bytes() for path in results]

    monkeypatch.setattr(html, "encoded", lambda figure, kind: b"")
    if name not in SHORT:
        monkeypatch.setattr(jobs, "run_plans", stop)
    settings = adjusted(COMMAND[name].defaults, SHORT.get(name, {}))
    assert attempt(outcome, settings)
    for path, part, _ in walk_settings(settings):
        if isinstance(part, Config) and type(part) not in (*GAMES, *PLAYERS):

            def with_part(new, path=path):
                return outcome(adjusted(settings, {path: new}) if path else new)

            assert list_ineffective_options(part, with_part) == []


def test_every_config_is_walked():
    walked = {type(e) for c in COMMAND.values() for _, e, _ in walk_settings(c.defaults)}
    walked |= {
        *GAMES,
        *PLAYERS,
        Gene,
        LinearSchedule,  # In test_schedules.py.
        Species,
        Saved,
    }  # Saved's one option is tested in test_runs.py.
    ours = [kind for kind in descendants(Config) if is_ours(kind) and not inspect.isabstract(kind)]
    assert [kind for kind in ours if kind not in walked and not kind.__subclasses__()] == []


@pytest.mark.parametrize("name", COMMAND)
def test_every_flag_reaches_the_settings_or_is_refused(name, monkeypatch):
    """With the tests above, that is enough. The flags of no config have tests of their own."""
    captured = []
    command = replace(
        COMMAND[name], run=lambda settings, context: captured.append(to_json(settings))
    )
    monkeypatch.setattr(import_module(f"rlmg_baselines.cli.{name}"), "main", command)
    parser = command._create_parser([])
    monkeypatch.setattr(type(command), "_create_parser", lambda command, arguments: parser)
    assert main([name]) == 0
    flags, idle = set(parser._option_string_actions), []
    for config in command._list_configs([]):
        if isinstance(config, type) and not is_ours(config):  # Another test's.
            flags -= {
                f"--{no}{item.replace('_', '-')}"
                for item in config.model_fields
                for no in ("", "no-")
            }
            continue
        config = config() if isinstance(config, type) else config
        for option in type(config).model_fields:
            flag = f"--{option.replace('_', '-')}"
            words = [e for e in other_values(config, option) if type(e) in (bool, int, float, str)]
            if flag in flags and words:
                switch = [flag.replace("--", "--no-", not words[0])]
                flag_words = switch if type(words[0]) is bool else [flag, str(words[0])]
                if main([name, *flag_words]) == 0 and captured[-1] == captured[0]:
                    idle.append(flag_words)
            flags -= {flag, flag.replace("--", "--no-")}
    assert idle == []
    how = (
        "out",
        "config",
        "resume",
        "import",
        "assume-unchanged",
        "scheduler",
        "tensorboard",
        "draw",
        "help",
    )
    assert flags <= {"-h", *(f"--{item}" for item in how)}
