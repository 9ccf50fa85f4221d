"""Fit what an engine's step costs to the pace of its streams, by least squares."""

from collections.abc import Sequence
from itertools import compress, product
from math import fsum
from operator import mul
from statistics import median

from tokengap.engine.samples import Sample
from tokengap.model.engine import Costs

FEW_PROMPTS = 0.2  # prompts for each step. With more, a stream's median gap may be one with a prefill.
OUTLIER = 4  # a sample is an outlier above this many times the median error
ENOUGH_STEPS = 64  # a shorter stream counts for less


def fit(samples: Sequence[Sample]) -> Costs:
    """Each stream gives one equation for its mean gap, and one without prefill for its median gap.

    The first alone would mislead: more prompts come during a stream that is slow for any other reason.
    Jitter lifts a mean above its median too, so it has a term of its own, which then joins the step.
    """
    rows = []
    for each in samples:
        weight = min(1.0, each.work.steps / ENOUGH_STEPS) ** 0.5
        rows.append((*(weight * term / each.pace for term in (1, *each.mix, 1)), weight))
        if each.prompts <= FEW_PROMPTS * each.work.steps and (gap := each.work.usual_gap) > each.pace / 10:
            rows.append((*(weight * term / gap for term in (1, *each.mix[:2], 0, 0)), weight))
    costs = _least_squares(rows)
    errors = [abs(sum(map(mul, costs, row)) / row[-1] - 1) for row in rows]
    limit = OUTLIER * median(errors)
    step, *of_load, jitter = _least_squares(
        [row for row, error in zip(rows, errors, strict=True) if error <= limit]
    )
    return Costs(step + jitter, *of_load)


def _least_squares(rows: list[tuple[float, ...]]) -> list[float]:
    """Find the best costs that are not negative, by trying each choice of costs to leave out."""
    columns = list(zip(*rows, strict=True))
    sums = [[fsum(map(mul, one, other)) for other in columns] for one in columns[:-1]]
    best, best_gain = [0.0] * len(sums), 0.0
    for wanted in product([True], *[(False, True)] * (len(sums) - 1)):
        used = list(compress(range(len(sums)), wanted))
        solved = _solve([[sums[row][column] for column in (*used, -1)] for row in used])
        gain = sum(cost * sums[row][-1] for cost, row in zip(solved, used, strict=False))
        if solved and min(solved) > 0 and gain > best_gain:
            found = dict(zip(used, solved, strict=True))
            best, best_gain = [found.get(term, 0.0) for term in range(len(sums))], gain
    return best


def _solve(rows: list[list[float]]) -> list[float]:
    """This is Gauss-Jordan elimination. It returns nothing if two terms cannot be told apart."""
    sizes = [row[index] for index, row in enumerate(rows)]
    for index, size in enumerate(sizes):
        if rows[index][index] <= 1e-6 * size:
            return []
        pivot = rows[index] = [value / rows[index][index] for value in rows[index]]
        for row in rows:
            if row is not pivot:
                row[:] = [value - row[index] * own for value, own in zip(row, pivot, strict=True)]
    return [row[-1] for row in rows]
