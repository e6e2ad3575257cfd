"""The wolf-sheep and trust examples, against one tuned Numba loop each, on one core.

Run it from the repository's root: ``python benchmarks/own_games.py``. Each loop has the example's
rules, learners and metrics, with fixed table sizes, an inlined SplitMix64 and no checks.
"""

import os
import sys
from pathlib import Path

os.environ["NUMBA_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

import numba
import numpy as np
from own_trust import Trust
from own_wolf_sheep import WolfSheep

from rlmg_agents import QLearning, Simulation
from timing import rate

ALPHA, EPSILON, SHEEP_GAMMA, TRUST_GAMMA = 0.3, 0.1, 0.5, 0.9
EPSILON_LIMIT = np.uint64(EPSILON * 2**32)
OPTIONS = {"error_model": "numpy", "fastmath": True, "_nrt": False}  # No reference counting.
compile_loop, inline = numba.njit(**OPTIONS), numba.njit(forceinline=True, **OPTIONS)


@inline
def draw_bits(counter):
    """Return the next counter, and 64 random bits."""
    counter += np.uint64(0x9E3779B97F4A7C15)
    mixed = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return counter, mixed ^ (mixed >> np.uint64(31))


@inline
def scale_below(bits, count):
    return np.int64(((bits & np.uint64(0xFFFFFFFF)) * np.uint64(count)) >> np.uint64(32))


@inline
def find_best(tables, agent, state, action_count):
    best, top = 0, tables[agent, state, 0]
    for action in range(1, action_count):
        value = tables[agent, state, action]
        best, top = (action if value > top else best), max(top, value)
    return best, top


@inline
def choose_action(tables, agent, state, action_count, bits):
    if bits >> np.uint64(32) < EPSILON_LIMIT:
        return scale_below(bits, action_count)
    return find_best(tables, agent, state, action_count)[0]


@inline
def update_value(tables, agent, state, action, target):
    index = agent, state, np.uint64(action)
    tables[index] += ALPHA * (target - tables[index])


@compile_loop
def play_trust(investors, trustees, moves, metrics, seed):
    pair_count, counter = len(investors), np.uint64(seed)
    for tick in range(len(metrics)):
        sent_sum = returned_sum = 0
        for index in range(pair_count):
            pair = np.uint64(index)
            last_sent, last_share = moves[pair, 0], moves[pair, 1]
            counter, bits = draw_bits(counter)
            sent = choose_action(investors, pair, last_share, 3, bits)
            counter, bits = draw_bits(counter)
            share = choose_action(trustees, pair, last_sent, 4, bits)
            top = find_best(investors, pair, np.uint64(share), 3)[1]
            update_value(investors, pair, last_share, sent, sent * (share - 1) + TRUST_GAMMA * top)
            top = find_best(trustees, pair, np.uint64(sent), 4)[1]
            update_value(trustees, pair, last_sent, share, sent * (3 - share) + TRUST_GAMMA * top)
            moves[pair, 0], moves[pair, 1] = sent, share
            sent_sum, returned_sum = sent_sum + sent, returned_sum + share
        metrics[tick, 0], metrics[tick, 1] = sent_sum / pair_count, returned_sum / pair_count / 3


@inline
def count_true(flags):
    count = 0
    for index in range(len(flags)):
        count += flags[index]
    return count


@inline
def observe_cell(next_cells, occupant, grass, cell, first_wolf):
    state = 0
    for action in range(4):
        target = next_cells[cell, action]
        state = 3 * state + (2 if occupant[target] >= first_wolf else grass[target])
    return np.uint64(state)


@compile_loop
def play_wolf_sheep(
    next_cells, grass, occupant, cells, energies, alive, tables, scratch, metrics, seed
):
    first_wolf, slot_count, counter = len(tables), len(alive), np.uint64(seed)
    states, actions, rewards, parents, acted, next_slots = scratch
    grass_count, birth_limit = count_true(grass), np.uint64(0.04 * 2**32)
    np.random.seed(seed)  # noqa: NPY002
    for index in range(first_wolf):
        states[index] = observe_cell(next_cells, occupant, grass, cells[index], first_wolf)
    for tick in range(len(metrics)):
        next_slots[0], next_slots[1] = 0, first_wolf
        for index in range(slot_count):
            acted[index] = alive[index]
        for index in range(slot_count):
            agent, is_wolf = np.uint64(index), index >= first_wolf
            if not alive[agent]:
                continue
            counter, bits = draw_bits(counter)
            if is_wolf:
                action = scale_below(bits, 4)
            else:
                action = actions[agent] = choose_action(tables, agent, states[agent], 4, bits)
            origin, reward = cells[agent], 0.0
            cell = next_cells[origin, np.uint64(action)]
            other = occupant[cell]
            if is_wolf and 0 <= other < first_wolf:
                alive[other], parents[other], reward = False, -1, 20.0
            elif other >= 0:
                cell = origin
            if not is_wolf:
                reward = rewards[agent] = 4.0 * grass[cell]
                grass_count, grass[cell] = grass_count - grass[cell], 0
            occupant[origin], energy = -1, energies[agent] + reward - 1
            if energy <= 0:
                alive[agent] = False
                continue
            counter, bits = draw_bits(counter)
            if cell != origin and bits >> np.uint64(32) < birth_limit:
                child, stop = next_slots[int(is_wolf)], slot_count if is_wolf else first_wolf
                while child < stop and acted[child]:
                    child += 1
                next_slots[int(is_wolf)] = min(child + 1, stop)
                if child < stop:
                    energy, parents[child] = energy / 2, index
                    occupant[origin], cells[child], energies[child] = child, origin, energy
            occupant[cell], cells[agent], energies[agent] = index, cell, energy
        for _ in range(np.random.poisson(0.05 * len(grass))):  # noqa: NPY002
            counter, bits = draw_bits(counter)
            cell = np.uint32(scale_below(bits, len(grass)))
            grass_count, grass[cell] = grass_count + 1 - grass[cell], 1
        for index in range(first_wolf):
            sheep = np.uint64(index)
            if acted[sheep]:
                state = observe_cell(next_cells, occupant, grass, cells[sheep], first_wolf)
                future = SHEEP_GAMMA * alive[sheep] * find_best(tables, sheep, state, 4)[1]
                update_value(tables, sheep, states[sheep], actions[sheep], rewards[sheep] + future)
                states[sheep] = state
        for child in range(slot_count):
            parent = parents[child]
            if parent >= 0:
                alive[child], parents[child] = True, -1
                if child < first_wolf:
                    for row in range(81):
                        for action in range(4):
                            tables[child, row, action] = tables[parent, row, action]
                    states[child] = observe_cell(
                        next_cells, occupant, grass, cells[child], first_wolf
                    )
        metrics[tick, 0], metrics[tick, 1] = (
            count_true(alive[:first_wolf]),
            count_true(alive[first_wolf:]),
        )
        metrics[tick, 2] = grass_count


def compare(name, simulation, play_by_hand, tick_count):
    """Alternate the two, and print their median rates and their metrics in a last run."""
    metrics = np.zeros((tick_count, len(simulation.game.metric_names)))
    seeds = iter(np.random.default_rng(0).integers(2**31, size=100_000))
    contenders = lambda: simulation.run(tick_count), lambda: play_by_hand(metrics, next(seeds))
    rates = [[rate(work, tick_count)["rate"] for work in contenders] for _ in range(3)]
    ours, peer = np.median(rates, axis=0)
    print(f"{name}: rlmg {ours:,.0f} ticks/s, Numba {peer:,.0f}, ratio {ours / peer:.2f}")
    means = [values.mean() for values in simulation.run(tick_count).metrics.values()]
    print(f"  mean metrics: rlmg {np.round(means, 2)}, Numba {metrics.mean(axis=0).round(2)}")


def main():
    random, game = np.random.default_rng(0), WolfSheep()
    learner = QLearning(alpha=ALPHA, epsilon=EPSILON, gamma=SHEEP_GAMMA)
    simulation = Simulation(game, {"sheep": learner}, seed=0)
    state = simulation.worlds.get_state_fields(0)
    arrays = game.next_cells.astype(np.uint32), state["grass"], state["occupant"]
    arrays += state["cell"].astype(np.uint32), state["energy"], state["alive"]
    size = len(state["alive"])
    scratch = *np.zeros((2, size), np.uint64), np.zeros(size), np.full(size, -1)
    scratch += np.zeros(size, bool), np.zeros(2, np.int64)
    arrays += random.random((game.first_wolf, 81, 4)), scratch
    compare("wolf-sheep", simulation, lambda *rest: play_wolf_sheep(*arrays, *rest), 5000)

    game, learner = Trust(), learner.replace(gamma=TRUST_GAMMA)
    pairs = [random.random((game.n_pairs, *shape)) for shape in ((4, 3), (3, 4))]
    pairs.append(np.zeros((game.n_pairs, 2), np.uint8))
    simulation = Simulation(game, learner, seed=0)
    compare("trust", simulation, lambda *rest: play_trust(*pairs, *rest), 50_000)


if __name__ == "__main__":
    main()
