"""Known answers for the analysis functions."""

import numpy as np
import pytest
from scipy import stats

from rlmg_agents import QLearning, simulate
from rlmg_baselines import analysis
from rlmg_baselines.sweeps import Group, Trial, summarise, summary
from rlmg_envs import Drifting, MinorityGame, Random

PERIOD_TWO = 50 + 3 * (-1) ** np.arange(4000)


def random_play(n, rounds, p=0.5):
    return np.random.default_rng(0).binomial(n, p, rounds)


def test_sigma_volatility_and_autocorrelation():
    assert analysis.sigma(PERIOD_TWO, 50) == 3
    assert analysis.sigma(np.c_[PERIOD_TWO, 100 - PERIOD_TWO], 54) == 5
    assert analysis.volatility(random_play(101, 100_000), 101) == pytest.approx(0.25, rel=0.02)
    assert [analysis.autocorrelation(PERIOD_TWO, lag) for lag in (1, 2)] == [-1, 1]


def test_a_cosines_spectrum_is_one_line():
    periods, power = analysis.spectrum(3 * np.cos(2 * np.pi * np.arange(1024) / 8), 256)
    assert periods[power.argmax()] == 8
    assert power.sum() == pytest.approx((3 * 256 / 2) ** 2 / (2 * np.pi * 256))


def test_omega_survives_a_phase_slip_between_windows():
    assert analysis.omega(np.r_[PERIOD_TWO, 100 - PERIOD_TWO], 50).tolist() == [1] * 4
    assert analysis.omega(random_play(101, 20_000), 50.5).max() < 0.1


def test_binder_cumulant():
    assert analysis.binder_cumulant([0.7] * 5) == pytest.approx(2 / 3)
    assert analysis.binder_cumulant([1] + [0] * 5) == pytest.approx(-1)
    assert analysis.binder_cumulant(np.random.default_rng(0).normal(size=100_000)) == pytest.approx(
        0, abs=0.02
    )


def test_mode_lifetimes_and_their_growth():
    noise = random_play(101, 1000)
    series = np.r_[
        PERIOD_TWO[:500], noise, PERIOD_TWO[:3000], noise, PERIOD_TWO[:800], noise, PERIOD_TWO
    ]
    np.testing.assert_allclose(
        analysis.lifetimes(analysis.period_two_rounds(series, 50.5)), [3000, 800], atol=70
    )
    assert analysis.lifetimes([1, 0, 1, 1, 0, 0, 1]).tolist() == [2]
    assert analysis.lifetimes([0, 0]).tolist() == []
    sizes = np.array([1000, 2000, 4000])
    assert analysis.lifetime_growth(sizes, 7 * np.exp(0.002 * sizes)).value == pytest.approx(0.002)


def test_belief_modes_strengths_and_flows():
    tables, states = np.array([[[1, 5, 0], [9, 9, 9]], [[0, 0, 0], [2, 3, 7]]]), np.array([0, 1])
    modes = analysis.belief_modes(tables, states)
    assert modes.tolist() == [1, 5]
    assert analysis.belief_strengths(tables, states).tolist() == [4.5, 4.5]
    flows = analysis.belief_flows(modes, np.array([1, 0]), np.array([3, 0]), (2, 3))
    assert np.argwhere(flows).tolist() == [[0, 1, 3], [1, 5, 0]]


def test_kl_divergence_is_zero_for_random_play_and_exact_for_a_biased_coin():
    assert analysis.kl_divergence(random_play(10_000, 10_000), 10_000) == pytest.approx(
        0, abs=0.005
    )
    assert analysis.kl_divergence(random_play(300, 10_000, 1 / 3), 300, 3) == pytest.approx(
        0, abs=0.003
    )
    exact = 400 * stats.entropy([0.53, 0.47], [0.5, 0.5])
    assert analysis.kl_divergence(random_play(400, 100_000, 0.53), 400) == pytest.approx(
        exact, rel=0.02
    )
    epsilons = np.array([0.9, 0.95, 0.98, 1])
    assert analysis.kl_exponent(
        epsilons, 2500, (50 * (1 - epsilons)) ** 2.2
    ).value == pytest.approx(2.2)


def test_four_thresholds_of_a_synthetic_curve():
    epsilons = np.repeat(np.arange(1, 101) / 100, 3)
    curve = np.where(
        epsilons < 0.235, 0.1 + abs(epsilons - 0.05) * 5, 0.6 - 2 * (epsilons - 0.52) ** 2
    )
    sigmas = curve + np.random.default_rng(0).normal(0, 1e-5, len(curve))
    omegas = np.where(epsilons < 0.235, 0, np.clip((1 - epsilons) / 0.25, 0, 1))
    result = [
        estimator(epsilons, sigmas)
        for estimator in (analysis.epsilon_o, analysis.epsilon_c, analysis.epsilon_m)
    ]
    result.append(analysis.epsilon_k(epsilons, omegas))
    np.testing.assert_allclose(
        [item.value for item in result], [0.05, 0.235, 0.52, 0.875], atol=1e-3
    )
    np.testing.assert_allclose([item.error for item in result], 0.01 / 12**0.5, rtol=0.1)
    noisy = analysis.epsilon_m(
        epsilons, curve + np.random.default_rng(0).normal(0, 0.005, len(curve))
    )
    assert noisy.error > 3 * result[2].error


@pytest.mark.parametrize("sigmas", [[1, 2, 3, 4], [1, 3, 2, 0], [4, 3, 2, 1]])
def test_a_curve_with_no_jump_has_no_epsilon_c(sigmas):
    assert np.isnan(analysis.epsilon_c([0.1, 0.4, 0.7, 1], sigmas).value)


def test_the_mixed_papers_formulas():
    np.testing.assert_allclose(
        analysis.target_share(0.2, [0.2, 0.4, 0.5, 0.6, 0.8]), [1, 0.95, 0.8, 0.7, 0.575]
    )
    assert analysis.critical_p(0.625) == pytest.approx(0.2)
    assert analysis.kappa([0.2, 0.8]) == pytest.approx(0.3)
    assert analysis.settling_time([1, 0, 0.5, 0.01, 0], 0) == 3


def test_mean_field_matches_a_large_population_across_a_swap():
    players = [(QLearning(alpha=0.9, epsilon=0.04), 20_000), (Drifting(period=500), None)]
    shares = (
        simulate(MinorityGame(n_agents=200_000), players, 700, seed=0).group_attendance[:, 0, 0]
        / 20_000
    )
    theory = analysis.mean_field_share(0.2, 0.1, 700, period=500, epsilon=0.04)
    assert np.ptp(shares[500:]) > 0.5
    assert analysis.sigma(shares[500:], theory[500:]) < 0.01


def test_estimates_match_scipy():
    first, second = [1.0, 2, 4, 8], [0.5, 0.1, 0.9]
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    np.testing.assert_allclose(analysis.difference(first, second).interval, expected)
    fit = stats.linregress(range(4), first)
    assert (
        analysis.slope(range(4), first).value,
        analysis.slope(range(4), first).error,
    ) == pytest.approx((fit.slope, fit.stderr))
    assert analysis.effect_size([2, 3, 4], [0, 1, 2]) == pytest.approx(2 * 0.8)


@pytest.mark.parametrize("series", [[], [1, np.nan], np.zeros((2, 2, 2))])
def test_bad_series_are_refused(series):
    with pytest.raises(ValueError, match="finite values"):
        analysis.sigma(series, 0)


def random_attendance(rounds=10_000, **options):
    return simulate(MinorityGame(**options), Random(), rounds, seed=0).attendance


def test_omega_distinguishes_period_two_from_a_bias():
    biased = random_attendance(n_agents=100, capacities=(60, 40))
    assert analysis.omega(biased, 60).max() < 0.08
    assert analysis.balanced_omega(biased, 60).min() > 0.9
    for level in 0.1, 50, 70:
        assert analysis.omega(np.full(4001, level), 50, window=1001).tolist() == [0] * 3
    assert analysis.omega(PERIOD_TWO, 60).tolist() == [1, 1]


def test_omega_is_the_published_one_in_a_balanced_game():
    noisy = PERIOD_TWO[:2000].tolist() * 20 + np.random.default_rng(0).normal(0, 4, 40_000)
    expected = 2 * stats.norm.cdf(3 / 4) - 1
    for measure in analysis.omega, analysis.balanced_omega:
        assert measure(noisy, 50).mean() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("follows", [0, 30])
def test_capacity_change_neither_hides_nor_creates_an_oscillation(follows):
    game = MinorityGame(n_agents=100, capacity_schedule=((1001, (80, 20)),))
    trial, step = Trial(game=game, rounds=4000, discard=0), follows * (np.arange(4000) > 1000)
    for series, order in (PERIOD_TWO, 1), (random_play(100, 4000), 0):
        result = summarise(trial, np.c_[series + step, 100 - series - step])
        assert (result["omega"], -result["autocorrelation"]) == pytest.approx(
            (order,) * 2, abs=0.06
        )
    assert analysis.period_two_rounds(PERIOD_TWO + step, 50 + step).all()


def test_a_summary_finds_no_order_in_short_random_play():
    def measured(rounds, seed=0):
        return summary(Trial(players=(Group(player=Random()),), rounds=2 * rounds), seed)

    assert np.isnan([measured(4)[name] for name in ("autocorrelation", "omega", "binder")]).all()
    assert np.isnan(measured(1000)["binder"])
    assert np.mean([measured(2000, seed)["binder"] for seed in range(20)]) < 0.2


def test_measures_count_the_resources():
    attendance = random_attendance(n_agents=999, n_resources=3)
    assert analysis.volatility(attendance, 999) == pytest.approx(2 / 9, rel=0.05)
    assert analysis.kl_divergence(attendance, 999) == pytest.approx(0, abs=0.005)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.volatility([[3, 7], [6, 4]], 11), "not that of 11 players"),
        (lambda: analysis.kl_divergence([[3, 7], [6, 4]], 10, 3), "on 3 resources"),
        (lambda: analysis.kl_divergence([3, 6], 10, 1), "n_resources=1"),
        (lambda: analysis.sigma([1, 2, 3], [[1], [2], [3]]), "each of the 3 rounds"),
        (lambda: analysis.omega(PERIOD_TWO, [60, 40]), "resource 0's"),
        (lambda: analysis.period_two_rounds(PERIOD_TWO, np.nan), "finite"),
        (lambda: analysis.kappa([40, 60]), "shares holds 40"),
        (lambda: analysis.target_share(0.2, 20), "eta_q holds 20"),
        (lambda: analysis.mean_field_share(0.2, 0.5, 10, epsilon=3), "epsilon=3"),
        (lambda: analysis.mean_field_share(0.2, 0.5, 10, period=0), "period=0"),
    ],
)
def test_arguments_that_would_give_a_wrong_number_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_undetermined_estimates_are_nan():
    grid = [0.1, 0.2, 0.3, 0.4]
    unknown = [
        analysis.autocorrelation([0.1] * 1001),
        analysis.binder_cumulant([0.02]),
        analysis.critical_p(0.3),
        analysis.settling_time([1, 0], np.nan),
        analysis.effect_size([1, 2], [9]),
        analysis.mean([1, 2, np.nan]).value,
        analysis.lifetime_growth([1, 2, 3, 4], [5, 9, 20, np.nan]).value,
        analysis.kl_exponent(grid, 100, [9, 4, 1, -0.01]).value,
        analysis.epsilon_o(grid, [1, 2, 3, 4]).value,
        analysis.epsilon_m(grid, [1, 2, 3, 4]).value,
        analysis.epsilon_o(grid, [2, 1, 3, 4]).error,
        analysis.epsilon_o(np.repeat(grid, 2), [1, 3, 0, 3, 5, 5, 6, 6]).error,
    ]
    assert np.isnan(unknown).tolist() == [True] * len(unknown)
    assert analysis.autocorrelation([5, 0, 0, 0, -5], lag=4) == -1


def test_ratio_and_jackknife_intervals_have_95_percent_coverage():
    random, hits = np.random.default_rng(0), []
    for _ in range(400):
        ratio = analysis.mean(random.normal(6, 0.5, 5)) / analysis.mean(random.normal(2, 0.2, 5))
        spread = analysis.jackknife(np.std, random.normal(0, 3, (10, 8)))
        hits.append([item.interval[0] < 3 < item.interval[1] for item in (ratio, spread)])
    np.testing.assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.025)
    assert analysis.jackknife(np.var, [1, 2, 6]).value == pytest.approx(np.var([1, 2, 6], ddof=1))
