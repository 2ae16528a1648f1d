"""Whether a plant file fits its simulator, and what it does to the controller."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rl_service.config.spelling import brief
from rl_service.diagnostics.conduct import Conduct
from rl_service.envs.plant import Limit, Plant
from rl_service.envs.plant.quantities import span

_OFTEN = 0.1  # of the controller's steps: a guard that holds it more has changed it
_READINGS_SHOWN = 4


@dataclass
class Shares:
    """Of one policy's steps."""

    steps: int
    fallback: float
    limits: dict[str, dict[str, float | None]]  # by name: `share` broken, and the `worst` value
    range: dict[str, float]  # by action: held by that guard, where it has one
    max_change: dict[str, float]


@dataclass
class PlantTrial:
    invalid: dict[str, float]  # by reading that ever was: its share of the steps
    random: Shares
    controller: Shares | None


def try_plant(
    plant: Plant, chance: Conduct, controlled: Conduct | None
) -> tuple[PlantTrial, list[str]]:
    """What was measured, and the warnings."""
    controlled = controlled if controlled and controlled.steps else None
    both = [chance, controlled] if controlled else [chance]
    steps = sum(each.steps for each in both)
    invalid = np.sum([each.invalid for each in both], axis=0) / steps
    trial = PlantTrial(
        {plant.reading_names[at]: float(invalid[at]) for at in np.flatnonzero(invalid)},
        _shares(plant, chance),
        _shares(plant, controlled) if controlled else None,
    )
    warnings = [
        *_judge_period(plant, chance.period),
        *_judge_readings(plant, invalid, both),
        *_judge_info(plant, both),
    ]
    for limit in plant.limits:
        warnings += _judge_limit(plant, limit, trial)
    if trial.controller:
        warnings += _judge_guards(trial.controller)
    return trial, warnings


def percentage(share: float) -> str:
    return f"{100 * share:.3g}%"


def _shares(plant: Plant, conduct: Conduct) -> Shares:
    def by_action(counts: np.ndarray, has_guard: np.ndarray) -> dict[str, float]:
        guarded = np.flatnonzero(has_guard)
        return {plant.action_names[at]: int(counts[at]) / conduct.steps for at in guarded}

    space, worst = plant.spaces.action, conduct.worst.tolist()
    limits = {
        limit.name: {"share": count / conduct.steps, "worst": None if math.isnan(value) else value}
        for limit, count, value in zip(plant.limits, conduct.broken.tolist(), worst, strict=True)
    }
    is_narrowed = (plant.action_low > space.low) | (plant.action_high < space.high)
    return Shares(
        conduct.steps,
        conduct.fallbacks / conduct.steps,
        limits,
        by_action(conduct.out_of_range, is_narrowed),
        by_action(conduct.too_fast, np.isfinite(plant.max_change)),
    )


def _judge_period(plant: Plant, seen: float | None) -> Iterator[str]:
    if plant.period and seen and not math.isclose(plant.period, seen, rel_tol=0.01):
        yield (
            f'The plant file\'s period is {span(plant.period)}, but by info["time"] a step takes '
            f"{span(seen)}. Change `period`."
        )


def _judge_readings(plant: Plant, invalid: np.ndarray, conducts: list[Conduct]) -> Iterator[str]:
    for at in np.argsort(-invalid, kind="stable")[:_READINGS_SHOWN]:
        if invalid[at]:
            value = next(each.first_invalid[at] for each in conducts if each.invalid[at])
            fix = "widen `valid`, or check its unit" if np.isfinite(value) else "mend the simulator"
            yield (
                f"The reading {brief(plant.reading_names[at])} was not valid on "
                f"{percentage(invalid[at])} of the steps, first at {value:g}. There the fallback "
                f"acts, and nothing is learned. Unless its sensor is meant to fail, {fix}."
            )


def _judge_info(plant: Plant, conducts: list[Conduct]) -> Iterator[str]:
    steps = sum(each.steps for each in conducts)
    for name in plant.info_names:
        if lacking := steps - sum(each.info_counts[name] for each in conducts):
            yield (
                f"On {percentage(lacking / steps)} of the steps, info had no finite {brief(name)}, "
                "which the plant file names. Return it from every step."
            )


def _judge_limit(plant: Plant, limit: Limit, trial: PlantTrial) -> Iterator[str]:
    name, policies = brief(limit.name), [trial.random, *filter(None, [trial.controller])]
    share, worst = (policies[-1].limits[limit.name][key] or 0.0 for key in ("share", "worst"))
    reach = f"as far as {worst:.4g} {limit.unit}".rstrip()
    if all(each.limits[limit.name]["share"] == 1 for each in policies):
        yield f"The limit on {name} was broken on every step, {reach}. Check it, and its unit."
    elif trial.controller and share > limit.share:
        yield (
            f"The controller broke the limit on {name} on {percentage(share)} of its steps, "
            f"{reach}, where {percentage(limit.share)} is allowed. A policy will have to do better "
            "than it to pass. Check that the limit can be kept."
        )


def _judge_guards(controller: Shares) -> Iterator[str]:
    for key, shares in (("range", controller.range), ("max_change", controller.max_change)):
        for name, share in shares.items():
            if share > _OFTEN:
                yield (
                    f"`{key}` held the controller's {brief(name)} back on {percentage(share)} of "
                    "its steps. It does so in the baseline too, so check that the real plant has "
                    "that guard."
                )
