"""What `run.py` times. A call is Python, to be run in this directory."""

from typing import NamedTuple

WALLS = [
    (4, 4, 10, 5),
    (4, 4, 5, 10),
    (23, 28, 29, 29),
    (28, 23, 29, 29),
    (16, 8, 17, 14),
    (16, 19, 17, 25),
]


class Contest(NamedTuple):
    work: str
    unit: str
    ours: str
    peer: str
    theirs: str


def _of(work: str, unit: str, call: str, *peers: tuple) -> list[Contest]:
    return [Contest(work, unit, f"ours.{call}", *peer) for peer in peers]


def _rounds(work: str, call: str, *peers: tuple) -> list[Contest]:
    return _of(work, "player-rounds", call, *peers)


def _steps(work: str, call: str, *peers: tuple) -> list[Contest]:
    return _of(work, "agent-steps", call, *peers)


def _minority(work: str, call: str, *more: tuple) -> list[Contest]:
    return _rounds(work, call, ("JAX", f"jax_peer.{call}"), *more)


Q_LEARNERS, ARENAS, FEWER = (
    "ours.q_learners(10_000, 2)",
    "ours.batch_env(1024)",
    "ours.batch_env(256)",
)
CONTESTS = [
    *_minority(
        "10,000 Q-learners",
        "q_learners(10_000, 2)",
        ("NumPy", "numpy_peer.q_learners(10_000, 2)"),
    ),
    *_minority(
        "101 softmax learners",
        "softmax()",
        ("the authors' C++", "c_peer.softmax()"),
        ("NumPy", "numpy_peer.softmax()"),
    ),
    *_minority("301 mixed players", "mixed()", ("NumPy", "numpy_peer.mixed()")),
    *(
        row
        for m in (3, 8, 32)
        for row in _minority(f"10,000 Q-learners, {m} resources", f"q_learners(10_000, {m})")
    ),
    *_rounds("a 100 x 100 lattice", "on_network('lattice')", ("JAX", "jax_peer.lattice()")),
    *_rounds("Braess, 64 seeds", "braess()", ("JAX", "jax_peer.braess()")),
    *_rounds("a sweep of Q-learners", "sweep()", ("one core", "ours.on_one_core()")),
    *_rounds("Q-learners with wealth", "with_wealth()", ("without", Q_LEARNERS)),
    *_rounds("Q-learners with beliefs", "with_beliefs()", ("without", Q_LEARNERS)),
    *_rounds("Q-learners by train", "trained_q_learners()", ("simulate", Q_LEARNERS)),
    *_of(
        "a user's game, one core",
        "periods",
        "pricing()",
        ("Numba by hand", "numba_peer.pricing()"),
    ),
    *_rounds("a user's rule, one core", "exp3(1)", ("Numba by hand", "numba_peer.exp3()")),
    *_steps(
        "1,024 arenas of 10 v 10",
        "batch_env(1024)",
        ("PufferLib's C, tuned", "c_peer.target('tuned', 1024)"),
        ("PufferLib's C, as shipped", "c_peer.target('shipped', 1024)"),
        ("JaxMARL", "other_peers.jaxmarl(1024)"),
        ("VMAS", "other_peers.vmas(1024)"),
    ),
    *_steps("1,024 arenas of 7 v 33", "batch_env(1024, n_hawks=7, n_mice=33)", ("10 v 10", ARENAS)),
    *_steps("1,024 arenas with six walls", f"batch_env(1024, walls={WALLS})", ("no walls", ARENAS)),
    *_steps("one world of 200,000", "batch_env(1, **ours._scaled(200_000))", ("10 v 10", ARENAS)),
    *_steps(
        "one dense world of 2,200", "batch_env(1, n_hawks=1100, n_mice=1100)", ("10 v 10", ARENAS)
    ),
    *_steps(
        "100 ecosystems of 200",
        "ecosystem(200, 100)",
        ("predator/prey", "ours.batch_env(100, **ours._scaled(200))"),
    ),
    *_steps(
        "parallel_env",
        "parallel_env()",
        ("MAgent2's C++", "other_peers.magent2()"),
        ("mpe2", "other_peers.mpe2()"),
    ),
    *_steps("make_vec, 256 worlds", "make_vec()", ("batch_env", FEWER)),
    *_steps("SB3VecEnv, 256 worlds", "sb3_vec_env()", ("batch_env", FEWER)),
    *_steps("SB3VecEnv, shared policy", "sb3_vec_env(True)", ("batch_env", FEWER)),
    *_of(
        "evaluate, one scripted arena",
        "ticks",
        "scripted_arena()",
        ("gymnasium.make", "ours.gymnasium_env()"),
    ),
    *_of(
        "train, one DQN foraging",
        "ticks",
        "trained_forager()",
        ("the world alone", "ours._batch(ours.Forage(), 1, 1)"),
    ),
    *_of(
        "the same, in a run of 2,000 ticks",
        "ticks",
        "briefly_trained_forager()",
        ("a long run", "ours.trained_forager()"),
    ),
    *_of(
        "PPO foraging in one world", "steps", "forage_ppo(1)", ("32 worlds", "ours.forage_ppo(32)")
    ),
    *_of("PPO on one CartPole", "steps", "cartpole_ppo()", ("CartPole alone", "ours.cartpole()")),
    *_of(
        "20 DQNs of random genomes",
        "updates",
        "dqns()",
        ("JAX", "jax_peer.dqns()"),
        ("torch", "other_peers.torch_dqns()"),
        ("SGEMM", "ours.sgemm()"),
    ),
    *_of(
        "PPO, one policy",
        "steps",
        "ppo()",
        ("RLtools' C++", "c_peer.ppo()"),
        ("JAX", "jax_ppo.ppo()"),
        ("SB3", "ours.sb3_ppo()"),
    ),
]
GROWTH = {
    "simulate, per player": ("ours.q_learners({}, 2)", [10**power for power in range(2, 8)]),
    "lattice, per player": ("ours.on_network('lattice', {})", [100, 10_000, 1_000_000]),
    "small world, per player": ("ours.on_network('small_world', {})", [100, 10_000, 1_000_000]),
    "scale-free, per player": ("ours.on_network('scale_free', {})", [100, 10_000, 1_000_000]),
    "arena, per animal": ("ours.big_arena({})", [20, 60, 200, 2000, 20_000]),
    "arena with walls, per animal": ("ours.big_maze({})", [20, 200, 2000, 20_000]),
    "foraging, one mouse, per item": ("ours.big_forage({}, 1)", [200, 2000, 20_000, 200_000]),
    "foraging, a mouse to 200 items": (
        "ours.big_forage({0}, {0} // 200)",
        [200, 600, 2000, 10_000, 20_000, 200_000],
    ),
    "ecosystem, per animal": ("ours.ecosystem({})", [200, 2000, 20_000, 10**6]),
    "parallel_env, per agent": ("ours.parallel_env({})", [20, 100, 1000, 10_000]),
    "AEC, per agent": ("ours.aec_env({})", [20, 100, 1000, 10_000]),
}
