"""The games, their scripted players, and their Gymnasium and PettingZoo interfaces."""

from rlmg_envs import (
    ecosystem_v0,
    forage_v0,
    matrix_game_v0,
    minority_game_v0,
    predator_prey_v0,
    public_goods_v0,
)
from rlmg_envs.adapters.module import Constructors
from rlmg_envs.arena.games import Forage, PredatorPrey
from rlmg_envs.arena.players import Chaser, Fleer, Forager, Instinct
from rlmg_envs.base.config import Config, ConfigError
from rlmg_envs.core.by_world import ByWorld
from rlmg_envs.core.game import Game, GameWorlds
from rlmg_envs.core.individuals import Individuals
from rlmg_envs.core.plain import GraphGame, PlainGame
from rlmg_envs.core.players import Players, Population, Seats
from rlmg_envs.core.registry import register
from rlmg_envs.core.scripted import Pinned, Random
from rlmg_envs.core.vector_functions import combine_rows, copy_vector, multiply_sparse, pack_sparse
from rlmg_envs.core.worlds import Transition
from rlmg_envs.dilemmas.matrix_game import MatrixGame
from rlmg_envs.dilemmas.players import (
    AlwaysCooperate,
    AlwaysDefect,
    MemoryOne,
    TitForTat,
    WinStayLoseShift,
)
from rlmg_envs.dilemmas.public_goods import PublicGoods
from rlmg_envs.ecosystem.game import Ecosystem
from rlmg_envs.ecosystem.settings import Species
from rlmg_envs.minority.game import MinorityGame
from rlmg_envs.minority.players import Drifting, Strategies

__all__ = [
    "AlwaysCooperate",
    "AlwaysDefect",
    "ByWorld",
    "Chaser",
    "Config",
    "ConfigError",
    "Constructors",
    "Drifting",
    "Ecosystem",
    "Fleer",
    "Forage",
    "Forager",
    "Game",
    "GameWorlds",
    "GraphGame",
    "Individuals",
    "Instinct",
    "MatrixGame",
    "MemoryOne",
    "MinorityGame",
    "Pinned",
    "PlainGame",
    "Players",
    "Population",
    "PredatorPrey",
    "PublicGoods",
    "Random",
    "Seats",
    "Species",
    "Strategies",
    "TitForTat",
    "Transition",
    "WinStayLoseShift",
    "combine_rows",
    "copy_vector",
    "ecosystem_v0",
    "forage_v0",
    "matrix_game_v0",
    "minority_game_v0",
    "multiply_sparse",
    "pack_sparse",
    "predator_prey_v0",
    "public_goods_v0",
    "register",
]
