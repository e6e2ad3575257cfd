"""Measures of one attendance series.

Equation numbers are those of "Self organizing optimization and phase transition in reinforcement
learning minority game system" (2024).
"""

import numpy as np
from numpy.typing import ArrayLike

from rlmg_baselines.analysis.validation import Array, validate_integer


def as_series(attendance: ArrayLike, minimum_length: int = 1) -> Array:
    """Return ``[round]`` as floats. Of ``[round, resource]``, resource 0 is taken."""
    array = np.asarray(attendance)
    series = (array[:, 0] if array.ndim == 2 else array).astype(np.float64)
    if series.ndim != 1 or len(series) < minimum_length or not np.isfinite(series).all():
        raise ValueError(
            f"got a series of shape {array.shape}; give at least {minimum_length} finite values, "
            "as [round] or [round, resource]"
        )
    return series


def as_capacity(capacity: ArrayLike, series: Array) -> Array:
    """Return ``[1]`` or ``[round]``. Any other shape could broadcast into a wrong answer."""
    limits = np.atleast_1d(np.asarray(capacity, np.float64))
    if limits.shape not in ((1,), series.shape) or not np.isfinite(limits).all():
        raise ValueError(
            f"got a capacity of shape {np.shape(capacity)}; give resource 0's, as one finite number "
            f"or one for each of the {len(series)} rounds"
        )
    return limits


def count_resources(attendance: ArrayLike, n_agents: int, stated: int | None = None) -> int:
    """Return the number of resources: the columns of ``attendance``, or else ``stated``, or 2."""
    array = np.asarray(attendance)
    if array.ndim != 2:
        return validate_integer("n_resources", 2 if stated is None else stated, 2)
    if stated not in (None, array.shape[1]) or not np.allclose(array.sum(axis=1), n_agents):
        raise ValueError(
            f"attendance of shape {array.shape} is not that of {n_agents} players on "
            f"{stated or array.shape[1]} resources; give [round, resource] for all players"
        )
    return int(array.shape[1])


def swings(attendance: ArrayLike, capacity: ArrayLike = 0, window: int | None = None) -> Array:
    """Return ``attendance`` minus its local mean, ``[round]``.

    The mean is recomputed every ``window`` rounds, if given, and at each change of ``capacity``.
    """
    series = as_series(attendance)
    return compute_swings(series, as_capacity(capacity, series), window or len(series))


def sigma(attendance: ArrayLike, capacity: ArrayLike) -> float:
    """Return the root mean square distance of ``attendance`` from ``capacity`` (Eq. 4).

    ``capacity`` is a number, or has a value for each round.
    """
    series = as_series(attendance)
    return float(compute_sigma(series, as_capacity(capacity, series)))


def volatility(attendance: ArrayLike, n_agents: int, centre: ArrayLike | None = None) -> float:
    """Return ``mean((attendance - centre)^2) / n_agents``.

    By default ``centre`` is ``n_agents`` / m, for m resources; if ``attendance`` is a single
    series, m is 2. Random play gives (m - 1) / m^2, which is 0.25 for two resources.
    """
    if centre is None:
        centre = n_agents / count_resources(attendance, n_agents)
    return sigma(attendance, centre) ** 2 / validate_integer("n_agents", n_agents)


def autocorrelation(attendance: ArrayLike, lag: int = 1) -> float:
    """Return the autocorrelation of ``attendance`` at ``lag`` rounds, or NaN if it is constant.

    It is near -1 at lag 1 for period two.
    """
    series = as_series(attendance, validate_integer("lag", lag) + 1)
    return float(compute_autocorrelation(series, lag))


def spectrum(attendance: ArrayLike, window: int = 256) -> tuple[Array, Array]:
    """Return the periods of ``attendance``, and the power ``|F|^2 / (2 pi T)`` at each (Eq. 5).

    The power is averaged over windows of T = ``window`` rounds.
    """
    series = as_series(attendance, validate_integer("window", window, 2))
    pieces = _split_windows(series - series.mean(), window)
    power = np.mean(np.abs(np.fft.rfft(pieces)[:, 1:]) ** 2, axis=0) / (2 * np.pi * window)
    return 1 / np.fft.rfftfreq(window)[1:], power


def omega(attendance: ArrayLike, capacity: ArrayLike = 0, window: int = 2000) -> Array:
    """Return the order parameter of ``attendance`` in each ``window`` of rounds.

    It is 1 for period two, and about 1 / sqrt(window) without it. It measures how far even and odd
    rounds lie on opposite sides of the mean attendance, so it holds in any game. Give ``capacity``
    if it changes, as the mean may move with it. Each result is an absolute value, as the
    oscillation slips phase and one long mean would cancel.
    """
    series = as_series(attendance, validate_integer("window", window, 2))
    return compute_omega(series, as_capacity(capacity, series), window)


def balanced_omega(attendance: ArrayLike, capacity: ArrayLike, window: int = 2000) -> Array:
    """Return Eq. 6 as published, for each ``window`` of rounds.

    That is how consistently ``attendance`` is on one side of ``capacity`` in even rounds. It
    measures period two only where attendance is as often over the capacity as under it.
    """
    series = as_series(attendance, validate_integer("window", window, 2))
    signs = _split_windows(np.sign(series - as_capacity(capacity, series)), window)
    return np.asarray(np.abs(signs[:, ::2].mean(axis=1)))


def binder_cumulant(omegas: ArrayLike) -> float:
    """Return the Binder cumulant (Eq. 7) of ``omegas[window]``, or NaN for a single window.

    It is 2/3 for steady order, and negative where order and noise coexist. Gaussian noise gives 2 /
    (n + 2) over n windows, which tends to 0.
    """
    return float(compute_binder(as_series(np.ravel(omegas))))


# These validate nothing, and work along the last axis, so that a sweep can pass many series at once.


def compute_swings(series: Array, limits: Array, window: int) -> Array:
    """Return `swings` of ``series[..., round]``, for `as_capacity`'s ``limits`` and a ``window``."""
    starts = np.arange(0, series.shape[-1], window)
    if len(limits) > 1:
        starts = np.union1d(starts, 1 + np.flatnonzero(np.diff(limits)))
    lengths = np.append(starts[1:], series.shape[-1]) - starts
    means = np.add.reduceat(series, starts, axis=-1) / lengths
    return np.asarray(series - np.repeat(means, lengths, axis=-1))


def compute_sigma(series: Array, limits: Array) -> Array:
    """Return `sigma` of each ``series[..., round]``, for `as_capacity`'s ``limits``."""
    return np.asarray(np.sqrt(np.mean((series - limits) ** 2, axis=-1)))


def compute_autocorrelation(series: Array, lag: int) -> Array:
    """Return `autocorrelation` of each ``series[..., round]`` at ``lag``."""
    centred = series - series.mean(axis=-1, keepdims=True)
    variance = np.where(np.ptp(series, axis=-1), np.mean(centred**2, axis=-1), np.nan)
    covariance = np.mean(centred[..., lag:] * centred[..., :-lag], axis=-1)
    # The two means cover different rounds, so in a short series their ratio can exceed 1.
    return np.asarray(np.clip(covariance / variance, -1, 1))


def compute_omega(series: Array, limits: Array, window: int) -> Array:
    """Return `omega` of ``series[..., round]``, for `as_capacity`'s ``limits`` and a ``window``."""
    signs = _split_windows(np.sign(compute_swings(series, limits, window)), window)
    return np.asarray(np.abs(signs[..., ::2].mean(axis=-1) - signs[..., 1::2].mean(axis=-1)) / 2)


def compute_binder(omegas: Array) -> Array:
    """Return `binder_cumulant` of each ``omegas[..., window]``."""
    squares = omegas**2
    is_defined = squares.any(axis=-1) & (squares.shape[-1] > 1)
    divisor = np.where(is_defined, 3 * squares.mean(axis=-1) ** 2, np.nan)
    return np.asarray(1 - np.mean(squares**2, axis=-1) / divisor)


def _split_windows(series: Array, window: int) -> Array:
    """Return the complete windows of ``series``, as ``[..., window, round]``."""
    length = series.shape[-1] // window * window
    return series[..., :length].reshape(*series.shape[:-1], -1, window)
