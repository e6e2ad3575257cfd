"""A Gaussian process that predicts an individual's fitness from its genome.

One score is noisy. The model pools the scores of similar genomes, over several generations.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from rlmg_agents.genes import Gene, Genome, mutate
from rlmg_envs.base.arrays import Array

HISTORY_SIZE = 200
"""The model is fitted to this many of the latest individuals, which bounds a generation's cost."""
_SEARCH_STEPS, _CANDIDATES_PER_STEP = 4, 16
_EXPLORATION = 2.0  # Standard deviations that are added to a candidate's predicted fitness.
_RECOMMENDED_COUNT = 5
_LENGTH_SCALE = 0.4  # Of a gene's range.
_FLOOR_QUANTILE = 0.1  # Lower fitness is clipped, or a few failures would dominate the fit.
_MINIMUM_NOISE = 1e-4  # Keeps the covariance invertible where a genome is repeated.


class Surrogate:
    """The model of ``genomes[individual, gene]`` and their ``targets``, with these ``parameters``.

    The covariance of two genomes is ``variance * product(1 - weight[gene] * distance[gene])``, where
    a distance runs from 0 to 1. Small weights make the genes' effects nearly additive. The parameters
    are the logit of each weight, and the logarithms of that variance and of the noise variance.
    """

    def __init__(
        self, genes: Sequence[Gene], genomes: Array, targets: Array, parameters: Array
    ) -> None:
        self._genes, self._genomes = genes, genomes
        self._weights = scipy.special.expit(parameters[:-2])
        self._variance, noise = np.exp(parameters[-2:])
        diagonal = (noise + _MINIMUM_NOISE) * np.eye(len(genomes))
        self._precision = np.linalg.inv(self._compute_covariance(genomes) + diagonal)
        self._coefficients = self._precision @ targets

    def predict(self, genomes: Array) -> tuple[Array, Array]:
        """Return the posterior mean and standard deviation at ``genomes[individual, gene]``."""
        covariance = self._compute_covariance(genomes)
        variance = self._variance - (covariance @ self._precision * covariance).sum(axis=1)
        return covariance @ self._coefficients, np.sqrt(np.maximum(variance, 0))

    def mutate(self, genome: Genome, genes: Sequence[Gene], random: np.random.Generator) -> Genome:
        """Mutate ``genome`` repeatedly, each time keeping the best upper confidence bound."""
        for _ in range(_SEARCH_STEPS):
            candidates = [mutate(genome, genes, random) for _ in range(_CANDIDATES_PER_STEP)]
            mean, deviation = self.predict(np.array([list(c.values()) for c in candidates]))
            genome = candidates[_round_for_ties(mean + _EXPLORATION * deviation).argmax()]
        return genome

    def recommend_genome(self) -> Genome:
        """Return the mean of the evaluated genomes with the best predictions."""
        means = _round_for_ties(self.predict(self._genomes)[0])
        count = min(_RECOMMENDED_COUNT, -(-len(means) // 4))
        best = self._genomes[np.argsort(-means, kind="stable")[:count]].mean(axis=0)
        return {gene.name: float(u) for gene, u in zip(self._genes, best, strict=True)}

    def _compute_covariance(self, genomes: Array) -> Array:
        distances = _compute_distances(self._genes, genomes, self._genomes)
        return np.asarray(self._variance * (1 - self._weights * distances).prod(axis=2))


def fit_surrogate(genes: Sequence[Gene], genomes: Array, fitness: Array) -> dict[str, Array]:
    """Return the arguments of a `Surrogate`, with the parameters of greatest posterior density."""
    targets = np.maximum(fitness, np.quantile(fitness, _FLOOR_QUANTILE))
    targets = (targets - targets.mean()) / (targets.std() or 1)
    distances, identity = _compute_distances(genes, genomes, genomes), np.eye(len(genomes))
    prior_mean = np.log([0.5 / len(genes)] * len(genes) + [4, 0.3])
    prior_deviation = np.array([1] * len(genes) + [0.7, 1])

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        weights, (variance, noise) = scipy.special.expit(parameters[:-2]), np.exp(parameters[-2:])
        factors = 1 - weights * distances
        signal = variance * factors.prod(axis=2)
        cholesky = scipy.linalg.cho_factor(signal + (noise + _MINIMUM_NOISE) * identity)
        precision = scipy.linalg.cho_solve(cholesky, identity)
        solution, z_scores = precision @ targets, (parameters - prior_mean) / prior_deviation
        loss = (targets @ solution + z_scores @ z_scores) / 2 + np.log(cholesky[0].diagonal()).sum()
        by_covariance = (precision - np.outer(solution, solution)) / 2
        by_weight = -np.tensordot(by_covariance * signal, distances / factors)
        by_variances = (by_covariance * signal).sum(), by_covariance.trace() * noise
        gradient = np.append(by_weight * weights * (1 - weights), by_variances)
        return loss, gradient + z_scores / prior_deviation

    bounds = np.column_stack([prior_mean - 6, prior_mean + 6])
    result = scipy.optimize.minimize(compute_loss, prior_mean, jac=True, bounds=bounds, tol=1e-5)
    # The last digits depend on the number of threads that BLAS has.
    return {"genomes": genomes, "targets": targets, "parameters": result.x.round(2)}


def _compute_distances(genes: Sequence[Gene], first: Array, second: Array) -> Array:
    """Return ``[first genome, second genome, gene]``, from 0 for equal values towards 1."""
    scales = _LENGTH_SCALE * np.array([gene.high - gene.low or 1 for gene in genes])
    return np.asarray(1 - np.exp(-(((first[:, None] - second) / scales) ** 2) / 2))


def _round_for_ties(predictions: Array) -> Array:
    """Equal predictions must stay equal, whatever the order in which BLAS adds."""
    return predictions.round(6)
