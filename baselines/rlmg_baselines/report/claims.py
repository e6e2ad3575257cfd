"""Published claims, and verdicts computed from the data by a stated criterion.

Every check judges an estimate's whole 95% interval. It passes if all of that meets the criterion,
fails if none of it does, and is inconclusive in between, or if the estimate or its error is NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise

from rlmg_baselines.analysis import Estimate


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    NOT_REPRODUCED = "not reproduced"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Check:
    """A verdict with the criterion that gave it."""

    verdict: Verdict
    criterion: str

    @property
    def passes(self) -> bool:
        return self.verdict == Verdict.REPRODUCED

    @property
    def fails(self) -> bool:
        return self.verdict == Verdict.NOT_REPRODUCED


@dataclass(frozen=True)
class Claim:
    statement: str
    published: str
    measured: str | Estimate
    check: Check


def _check(passes: bool, fails: bool, criterion: str) -> Check:
    verdict = (
        Verdict.NOT_REPRODUCED if fails else Verdict.REPRODUCED if passes else Verdict.INCONCLUSIVE
    )
    return Check(verdict, criterion)


def near(what: str, estimate: Estimate, target: float, tolerance: float) -> Check:
    low, high = estimate.interval
    minimum, maximum = target - tolerance, target + tolerance
    criterion = f"{what} within {tolerance:.2g} of {target:.3g}"
    return _check(minimum <= low and high <= maximum, high < minimum or low > maximum, criterion)


def matches(estimates: Sequence[Estimate], published: Sequence[float], share: float) -> Check:
    """Each estimate is within a share of its published value."""
    ratios = (estimate * (1 / value) for estimate, value in zip(estimates, published, strict=True))
    return every(*(near("each ratio to the published value", ratio, 1, share) for ratio in ratios))


def same(what: str, difference: Estimate, tolerance: float) -> Check:
    """For an exact equality: a difference that the data resolve refutes it, however small."""
    (low, high), close = difference.interval, near(what, difference, 0, tolerance)
    return _check(close.passes, low > 0 or high < 0, f"{close.criterion}, and not resolved from 0")


def above(what: str, estimate: Estimate, bound: float = 0) -> Check:
    low, high = estimate.interval
    return _check(low > bound, high <= bound, f"{what} above {bound:.3g}")


def below(what: str, estimate: Estimate, bound: float = 0) -> Check:
    low, high = estimate.interval
    return _check(high < bound, low >= bound, f"{what} below {bound:.3g}")


def rises(estimates: Sequence[Estimate]) -> Check:
    return every(*(above("each step", later - earlier) for earlier, later in pairwise(estimates)))


def falls(estimates: Sequence[Estimate]) -> Check:
    return every(*(below("each step", later - earlier) for earlier, later in pairwise(estimates)))


def every(*checks: Check) -> Check:
    criterion = "; ".join(dict.fromkeys(check.criterion for check in checks))
    passes = bool(checks) and all(check.passes for check in checks)
    return _check(passes, any(check.fails for check in checks), criterion)


def some(*checks: Check) -> Check:
    criterion = ", or ".join(dict.fromkeys(check.criterion for check in checks))
    fails = bool(checks) and all(check.fails for check in checks)
    return _check(any(check.passes for check in checks), fails, criterion)


def cannot_refute(check: Check, reason: str) -> Check:
    """For an experiment that falls short of the paper's, where a failure may be due to that."""
    return _check(check.passes, False, f"{check.criterion}; a failure refutes nothing, as {reason}")
