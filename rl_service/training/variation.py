"""How far logged actions strayed from what the readings and the recent past foretell.

Only that part shows what another action would have done. The rest is the controller's own law.
"""

import dataclasses

import numpy as np

from rl_service.envs.spaces import CONTROLLER_ACTION
from rl_service.networks.ops import NUMPY
from rl_service.policies.stages.screen import Screen
from rl_service.replay.log.folder import StoredSteps
from rl_service.replay.log.rows import find_windows

_MOST_SAMPLES, _LEAST_SAMPLES, _MOST_READINGS = 12_000, 20, 300
_FEATURES = 256
_DEVIATIONS_A_MEDIAN, _QUARTILE_OF_A_DIFFERENCE = 1.4826, 1.627  # of normal errors' sizes


@dataclasses.dataclass(frozen=True)
class Variation:
    """`shares` has, for each action, a robust deviation of that part, as a share of its range."""

    shares: list[float]
    has_memory: bool  # the actions follow a linear law that needs the last steps, as a PID's do


def measure_variation(steps: StoredSteps, screen: Screen) -> Variation:
    """By regressions on a sample of the steps, scored on another. Too few show no variation."""
    space = steps.spaces.action
    (now, before), length = _sample(steps, screen, length=3), 3
    if len(now) < _LEAST_SAMPLES:
        (now, before), length = _sample(steps, screen, length=1), 1
    if len(now) < _LEAST_SAMPLES:
        return Variation([0.0] * space.size, has_memory=False)

    def shares(rows: np.ndarray) -> np.ndarray:
        return (rows["action"] - space.low) / np.where(
            space.high > space.low, space.high - space.low, 1
        )

    def seen(rows: np.ndarray) -> np.ndarray:
        given = [rows[CONTROLLER_ACTION]] if CONTROLLER_ACTION in steps.spaces.columns else []
        return np.hstack([rows["observation"][:, :_MOST_READINGS], *given])

    actions, past = shares(now), [x for rows in before for x in (seen(rows), shares(rows))]
    present, whole = seen(now), np.hstack([seen(now), *past])
    static, linear, curved = (
        _misses(inputs, actions) for inputs in (_with_curves(present), whole, _with_curves(whole))
    )
    spread = _DEVIATIONS_A_MEDIAN * np.min(np.median([static, linear, curved], axis=1), axis=0)
    spread = np.minimum(spread, _spread_among_neighbours(present, actions))

    has_memory = False
    is_free = ((actions > 0) & (actions < 1))[1::2].all(axis=1)  # at a bound no law shows
    if length > 1 and is_free.sum() >= _LEAST_SAMPLES:
        moves = np.abs(actions - shares(before[-1]))[1::2]
        errors, others, moved = (x[is_free].mean(axis=0) for x in (linear, static, moves))
        # An action that is merely slow would be learned as "never move".
        has_memory = bool((errors <= 0.25 * moved).all() and (others > 3 * errors).any())
    return Variation(spread.round(6).tolist(), has_memory)


def _sample(steps: StoredSteps, screen: Screen, length: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Runs of that many good steps from all over the log: the last of each, and the others."""
    generator, taken = np.random.default_rng(0), [np.empty((0, length), steps.spaces.step_dtype)]
    for rows in steps.chunks():
        windows, _ = find_windows(rows, length)
        is_good = screen.passes(NUMPY, {name: rows[name] for name in rows.dtype.names})[:, 0] > 0
        is_drawn = generator.random(len(rows)) < _MOST_SAMPLES / steps.num_frames
        is_whole = (windows.lengths == length) & is_good[windows.indices].all(axis=1)
        taken.append(rows[windows.indices[is_drawn & is_whole]])
    *before, now = np.concatenate(taken).T
    return now, before


def _standardised(x: np.ndarray) -> np.ndarray:
    x = x - np.median(x, axis=0).astype(np.float64)
    return x / np.where((scale := np.abs(x).mean(axis=0)) > 0, scale, 1)


def _with_curves(x: np.ndarray) -> np.ndarray:
    """With random features, so that a regression can follow a law that is not linear."""
    x, generator = _standardised(x), np.random.default_rng(0)
    count = min(_FEATURES, len(x) // 20)
    directions = generator.normal(0, x.shape[1] ** -0.5, (x.shape[1], count))
    return np.hstack([x, np.tanh(x @ directions + generator.normal(0, 0.5, count))])


def _spread_among_neighbours(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For a law with jumps, such as a thermostat's, which no regression follows."""
    x, stride = _standardised(inputs), 2 * (1 + len(inputs) // 1000)
    nearest = np.argmin(np.square(x[::2]).sum(axis=1) - 2 * x[1::stride] @ x[::2].T, axis=1)
    differences = np.abs(targets[1::stride] - targets[::2][nearest])
    return np.quantile(differences, 0.75, axis=0) / _QUARTILE_OF_A_DIFFERENCE


def _misses(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """On the odd rows, of a fit to the even ones that outliers hardly move."""
    x = np.c_[_standardised(inputs), np.ones(len(inputs))]
    (fit, wanted), weights = (x[::2], targets[::2]), np.ones((len(x[::2]), 1))
    for _ in range(6):
        moments = fit.T @ (weights * fit)
        ridge = 1e-12 * np.trace(moments) * np.eye(len(moments))
        law = np.linalg.solve(moments + ridge, fit.T @ (weights * wanted))
        weights = 1 / (np.abs(fit @ law - wanted).mean(axis=1, keepdims=True) + 1e-5)
    return np.abs(x[1::2] @ law - targets[1::2])
