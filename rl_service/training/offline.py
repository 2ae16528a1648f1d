"""The defaults of an offline run, which keep it as near to its logs as those require."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

from rl_service.collection import simulators
from rl_service.config.given import given_values
from rl_service.config.simulator import NO_SIMULATOR
from rl_service.config.train import TrainConfig
from rl_service.envs.plant import Plant
from rl_service.envs.spec import EnvSpec
from rl_service.errors import DamageError, UsageError
from rl_service.networks.ops import NUMPY
from rl_service.policies.stages.chain import Chain, spec_for
from rl_service.replay.log.folder import StoredSteps, open_steps
from rl_service.storage.run_folder import RunFolder
from rl_service.training.variation import Variation, measure_variation

log = logging.getLogger(__name__)

ENOUGH = 0.025  # of an action's range: the least variation from which values are learned
_LEAST_GOOD = 0.05  # of the steps
_CLONING_RANGE = 0.4, 100.0  # of bc_weight; the first is TD3+BC's own
# Whoever gives one of these has an agent with critics in mind.
_FOR_CRITICS = {
    *("bc_weight", "init_from", "critic_hidden_sizes", "n_step", "replay_sampler", "rnd_weight"),
    *("tau", "horizon_ramp", "max_gradient_norm", "exploration_noise", "noise_type"),
}


def with_any_simulator(config: TrainConfig, steps: StoredSteps) -> TrainConfig:
    """The default simulator stays only for steps that may be its own. Logs bring their plant."""
    given = given_values(config)
    if steps.plant and "plant" not in given and given.get("env", NO_SIMULATOR) == NO_SIMULATOR:
        config = dataclasses.replace(config, plant=steps.plant)
    if "env" in given:
        return config
    if config.plant or steps.spaces.differences(simulators.spaces_of(EnvSpec())):
        return dataclasses.replace(config, env=NO_SIMULATOR)
    return config


def variation_in(steps: StoredSteps, config: TrainConfig, plant: Plant) -> Variation:
    """Refuses logs of which hardly a step can be learned from."""
    screen, good, cause = Chain(plant.spaces, spec_for(config, plant)).screen, 0, ""
    for rows in steps.chunks():
        passes = screen.passes(NUMPY, {name: rows[name] for name in rows.dtype.names})[:, 0] > 0
        good += int(passes.sum())
        for row in rows[~passes][: not cause]:
            cause = plant.why_fall_back(row["observation"], {}) or "a column is not finite"
    if cause:
        bad = f"{steps.num_frames - good:,} of the {steps.num_frames:,} steps in {steps.folder}"
        account = f"{bad} cannot be learned from. At the first, {cause}."
        if good < _LEAST_GOOD * steps.num_frames:
            raise UsageError(f"{account} Check the plant file's `valid` ranges.")
        log.info("%s", account)
    return measure_variation(steps, screen)


def variation_of_run(run: RunFolder) -> list[float] | None:
    """That of the steps in an offline run's replay."""
    with contextlib.suppress(DamageError):  # which is for a resume to report
        parts, steps = run.read_newest(lambda checkpoint: checkpoint.parts), open_steps(run.path)
        return measure_variation(steps, Chain(steps.spaces, parts["stages"]).screen).shares
    return None


def with_safe_defaults(config: TrainConfig, variation: Variation, plant: Plant) -> TrainConfig:
    """For a new run. Says what it found, and what follows from that."""
    given, least = given_values(config).keys(), min(variation.shares)
    found, chosen = describe(variation.shares, plant.action_names), dict[str, Any]()
    if least < ENOUGH and given.isdisjoint({"agent", *_FOR_CRITICS}):
        chosen["agent"] = "imitate"
    agent = chosen.get("agent", config.agent)
    if agent == "refine" and least < ENOUGH:
        raise UsageError(
            f"{found} So refine could not tell a gain from a loss. Leave --agent out, to imitate "
            "the logs, or let refine explore in a simulator or in a LiveRun."
        )
    if agent == "imitate":
        chosen["increments"] = variation.has_memory and not config.controller
        outcome = (
            "The policy will imitate them: expect it to match that controller, not to beat it."
        )
    elif agent == "refine":
        outcome = "No simulator step will check what the model makes of them."
    else:
        deviation = 2 * max(least, 1e-3)  # in codes
        weight = min(max(0.1 / deviation**2, _CLONING_RANGE[0]), _CLONING_RANGE[1])
        chosen["bc_weight"] = float(f"{weight:.2g}")
        outcome = f"The default --bc_weight for such logs is {chosen['bc_weight']:g}."
        if "bc_weight" not in given and not config.init_from:
            chosen["normalize_observations"] = True
        if least < ENOUGH and not plant.spaces.action.is_choice.any():  # or it could not keep close
            entropy = math.log(max(deviation, 0.01) * math.sqrt(2 * math.pi * math.e))
            chosen["target_entropy"] = round(entropy * len(variation.shares), 2)
    log.log(logging.WARNING if least < ENOUGH else logging.INFO, "%s %s", found, outcome)
    return dataclasses.replace(config, **{name: chosen[name] for name in chosen.keys() - given})


def describe(shares: Sequence[float], names: Sequence[str] = ()) -> str:
    least = min(shares)
    which = f"the logged {names[list(shares).index(least)]}" if names else "a logged action"
    verdict = "say little about other actions" if least < ENOUGH else "show some other actions"
    return (
        f"Beyond what the readings foretell, {which} varied by {least:.2%} of its range, so the "
        f"logs {verdict}."
    )
