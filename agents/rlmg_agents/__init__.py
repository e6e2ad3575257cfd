"""Learners, and the loops that run them: tabular Q-learning, DQN, PPO and evolution."""

from rlmg_agents.dqn.config import DQN, DQN_GENES, EachDQN
from rlmg_agents.dqn.population import DQNs
from rlmg_agents.evolution.config import Evolution
from rlmg_agents.evolution.evolved import Evolved
from rlmg_agents.evolution.loop import evolve
from rlmg_agents.evolution.population import Individual
from rlmg_agents.evolution.recommendation import Recommendation
from rlmg_agents.genes import Gene
from rlmg_agents.imitation.rules import Imitation, ImitationRule
from rlmg_agents.league import SelfPlay
from rlmg_agents.learners import Learner, Learners, Snapshot, load
from rlmg_agents.networks.population import DivergedError
from rlmg_agents.ppo.config import PPO, PPO_GENES
from rlmg_agents.ppo.population import PPOs
from rlmg_agents.rules import Rule
from rlmg_agents.runs.files import StorageError
from rlmg_agents.schedules import LinearSchedule
from rlmg_agents.selection.config import NaturalSelection
from rlmg_agents.tabular.config import TABULAR_GENES, QLearning
from rlmg_agents.tabular.policy import QLearners
from rlmg_agents.training.cross_play import CrossPlay, evaluate_cross_play
from rlmg_agents.training.simulation import Run, Simulation, simulate
from rlmg_agents.training.tracks import Tracks, track
from rlmg_agents.training.training import Training, evaluate, train

__all__ = [
    "DQN",
    "DQN_GENES",
    "PPO",
    "PPO_GENES",
    "TABULAR_GENES",
    "CrossPlay",
    "DQNs",
    "DivergedError",
    "EachDQN",
    "Evolution",
    "Evolved",
    "Gene",
    "Imitation",
    "ImitationRule",
    "Individual",
    "Learner",
    "Learners",
    "LinearSchedule",
    "NaturalSelection",
    "PPOs",
    "QLearners",
    "QLearning",
    "Recommendation",
    "Rule",
    "Run",
    "SelfPlay",
    "Simulation",
    "Snapshot",
    "StorageError",
    "Tracks",
    "Training",
    "evaluate",
    "evaluate_cross_play",
    "evolve",
    "load",
    "simulate",
    "track",
    "train",
]
