"""What was found, what looks wrong, and the options that put it right."""

import contextlib
import itertools
import statistics
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rl_service.collection.env_warnings import ENDLESS_STEPS
from rl_service.config.private import Secrets
from rl_service.diagnostics.conduct import Conduct
from rl_service.diagnostics.controller_trial import ControllerTrial, try_controller
from rl_service.diagnostics.driver import Driver, OutOfBudget, Seen
from rl_service.diagnostics.plant_draft import draft_plant
from rl_service.diagnostics.plant_trial import PlantTrial, try_plant
from rl_service.diagnostics.sharing import Sharing, try_sharing
from rl_service.diagnostics.trials import Trials, run_trials
from rl_service.envs.answers import EnvTraits
from rl_service.envs.spaces import FlatSpace
from rl_service.envs.spec import EnvSpec
from rl_service.learning.time_limits import EpisodeLengths
from rl_service.seeds import episode_seed
from rl_service.workers.worker import Placement

_ENOUGH_STEPS, _ENOUGH_EPISODES = 500, 3  # more would add little
_LARGE_OBSERVATION, _LARGE_REWARD = 100.0, 1_000.0
_NAMES_SHOWN = 4


@dataclass(kw_only=True)
class Report:
    runs_on: str
    observation_space: str
    action_space: str
    steps: int
    seconds_per_step: float
    seconds_per_reset: float
    seconds_to_build: float
    episode_lengths: list[int]
    max_episode_steps: int | None
    ends_are_time_limits: bool  # its terminations, as `train` will take them unless told
    faults: int
    uses_seed: bool | None
    instances_share: str | None
    restore: str
    snapshot_bytes: int | None
    snapshot_seconds: float | None
    controller: ControllerTrial | None = None
    plant: PlantTrial | None = None  # with a plant file
    plant_draft: str | None = None  # without one: the text of a first
    warnings: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # that `train` should be given

    def warn(self, warning: str, **options: Any) -> None:
        self.warnings.append(warning)
        self.options |= options


def check_env(spec: EnvSpec, placement: Placement, steps: int, seconds: float) -> Report:
    """Takes at most that many steps, and starts none that would end after that many seconds."""
    seeds = (episode_seed(0, "check-env", number) for number in itertools.count())
    with contextlib.closing(Driver(spec, placement, steps, seconds)) as driver:
        trials, seen = run_trials(driver, seeds), driver.seen
        sharing = try_sharing(driver, seeds, bool(trials.replays))
        controlled = Conduct(driver.envs.plant)
        controller = try_controller(driver, seeds, controlled) if spec.controller else None
        with contextlib.suppress(OutOfBudget):
            while len(seen.ends) < _ENOUGH_EPISODES or len(seen.rewards) < _ENOUGH_STEPS:
                if driver.begin(next(seeds)):
                    for _ in driver.play(driver.random_actions()):
                        pass
    spaces, traits, plant = driver.envs.spaces, driver.envs.traits, driver.envs.plant
    report = Report(
        runs_on=traits.runs_on,
        observation_space=_one_line(spaces.observation),
        action_space=_one_line(spaces.action),
        steps=len(seen.step_seconds),
        seconds_per_step=statistics.median(seen.step_seconds),
        seconds_per_reset=statistics.median(seen.reset_seconds),
        seconds_to_build=seen.build_seconds[0],
        episode_lengths=[length for length, _ in seen.ends],
        max_episode_steps=traits.max_episode_steps,
        ends_are_time_limits=_terminates_at_a_limit(seen, traits),
        faults=len(seen.faults),
        uses_seed=trials.uses_seed,
        instances_share=sharing.shares,
        restore=trials.restore,
        snapshot_bytes=trials.snapshot_bytes,
        snapshot_seconds=trials.snapshot_seconds,
        controller=controller,
    )
    if plant.has_file:
        report.plant, report.warnings = try_plant(plant, driver.chance, controlled)
    else:
        report.plant_draft = draft_plant(plant, driver.chance, Secrets(spec.kwargs))
    if controller:
        _judge_controller(report, controller)
    _judge_restoring(report, trials, traits)
    _judge_sharing(report, sharing)
    _judge_ends(report, seen, traits)
    _judge_rewards(report, seen)
    _judge_observations(report, seen, spaces.observation, traits)
    return report


def _judge_controller(report: Report, trial: ControllerTrial) -> None:
    if trial.other_units:
        report.warn(f"{trial.other_units} Training would refuse it.")
    elif trial.out_of_bounds:
        report.warn(
            f"The controller was out of bounds on {100 * trial.out_of_bounds:.3g}% of its steps, "
            "where its action is clipped. If it has an integral, check that it does not wind up."
        )
    if trial.repeats is False:
        report.warn(
            "The controller is not repeatable: the same episode drew other actions from it. Have "
            "its reset() forget the last episode, and draw only from np.random or random."
        )
    elif trial.takes_state_back is False:
        report.warn(
            "After its set_state the controller acted differently, so its get_state misses "
            "something. Add that, or remove both, and a resume shows it the episode again."
        )
    if trial.mean_return is None or trial.random_return is None:
        report.warn("There was no room to try the controller. Raise --max_seconds and --max_steps.")
    elif trial.mean_return <= trial.random_return:
        report.warn(
            f"The controller is no better than random actions: {trial.mean_return:,.4g} against "
            f"{trial.random_return:,.4g}. Check its signs, its units and the order of its "
            "readings, or train without it."
        )


def _judge_restoring(report: Report, trials: Trials, traits: EnvTraits) -> None:
    if trials.uses_seed is None:
        report.warn(
            "The budget ran out before seeding and restoring had been tried in full. Raise "
            "--max_seconds and --max_steps."
        )
    elif not trials.replays:
        report.warn(
            "The same seed and actions gave another episode, so a policy and its baseline cannot "
            "meet the same ones. Have reset() draw all that varies from its seed, and keep "
            "nothing from earlier episodes, such as statistics to normalise by."
        )
    elif not trials.seeds_differ:
        report.warn(
            "Two seeds gave the same episode, so all evaluation episodes will be alike. Have "
            "reset() use its seed, for example to choose the start or the weather."
        )
    if trials.takes_state_back is False:
        report.warn(
            "After set_state the episode went on differently, so get_state misses something. Add "
            f"that, or pass --env_restore={report.restore}.",
            env_restore=report.restore,
        )
    elif report.restore == "replay" and not traits.ships_with_gymnasium:
        report.options["env_restore"] = "replay"
    elif report.restore == "restart" and trials.replays is False:
        report.warn(
            f"A running episode cannot be brought back ({trials.why_no_state}), so a resume keeps "
            "its steps and starts another. Give the environment get_state and set_state."
        )


def _judge_sharing(report: Report, sharing: Sharing) -> None:
    alone = "pass --eval_interval=0, and evaluate once training has ended."
    if sharing.shares == "globals":
        report.warn(
            "Two instances in one process drive one plant, through global state. Training and "
            "evaluation give each a process of its own, so do not set instances_are_independent."
        )
    elif sharing.shares == "server":
        report.warn(
            "Two instances drive one plant, even from separate processes, so an evaluation or a "
            f"second environment would disturb the episode that is being learned from. Keep "
            f"to one instance: {alone}",
            eval_interval=0,
        )
    elif sharing.why_no_second:
        report.warn(
            f"A second instance failed beside the first ({sharing.why_no_second}). If there can "
            f"be only one, {alone}"
        )
    elif not sharing.shares and report.uses_seed is not None:
        report.warn(
            "There was no room to try whether two instances drive one plant. Raise --max_seconds "
            "and --max_steps."
        )


def _terminates_at_a_limit(seen: Seen, traits: EnvTraits) -> bool:
    lengths = EpisodeLengths(longest=seen.longest)
    for length, has_terminated in seen.ends:
        if has_terminated:
            lengths.terminate(length, traits.max_episode_steps)
    return bool(lengths.limits) and not traits.ships_with_gymnasium


def _judge_ends(report: Report, seen: Seen, traits: EnvTraits) -> None:
    if seen.faults:
        report.warn(
            f"The simulator failed {len(seen.faults):,} time{'s' * (len(seen.faults) > 1)} in "
            f"{report.steps:,} steps. {seen.faults[0]} Pass --max_env_faults to carry on, and "
            "--fault_reward if it is the action that does it.",
            max_env_faults=1000,
        )
    if not seen.ends and not traits.max_episode_steps:
        report.warn(
            f"No episode ended within {seen.longest:,} steps, and no limit is declared. If this "
            "simulator never ends one, pass --max_episode_steps.",
            **({"max_episode_steps": 1000} if seen.longest >= ENDLESS_STEPS else {}),
        )


def _judge_rewards(report: Report, seen: Seen) -> None:
    largest = max(map(abs, seen.rewards))
    if largest > _LARGE_REWARD and not report.controller:  # refine finds the scales itself
        scale = float(f"{10 / largest:.0e}")
        report.warn(
            f"Rewards reach a size of {largest:.3g}, which makes learning unstable. Pass "
            f"--reward_scale={scale:g}.",
            reward_scale=scale,
        )
    is_survival = len(set(report.episode_lengths)) > 1
    if len(set(seen.rewards)) == 1 and len(seen.rewards) >= _ENOUGH_STEPS and not is_survival:
        report.warn(
            f"Every reward was {seen.rewards[0]:g}, so random actions teach nothing. Reward "
            "progress too, or start from good episodes with --starter_buffer."
        )


def _judge_observations(report: Report, seen: Seen, space: FlatSpace, traits: EnvTraits) -> None:
    names = _column_names(space, traits.observation_names)
    is_sized = (seen.lowest <= seen.highest) & ~space.is_choice
    size = np.where(is_sized, np.maximum(np.abs(seen.lowest), np.abs(seen.highest)), 0)
    if size.max() > _LARGE_OBSERVATION and not report.controller:
        report.warn(
            f"Observations are far from unit size ({names[size.argmax()]} reaches "
            f"{size.max():.4g}), which networks learn badly from. Pass --normalize_observations.",
            normalize_observations=True,
        )
    outside = np.flatnonzero((seen.lowest < space.low) | (seen.highest > space.high))
    if len(outside):
        shown = ", ".join(names[column] for column in outside[:_NAMES_SHOWN])
        more = f" and {len(outside) - _NAMES_SHOWN} more" * (len(outside) > _NAMES_SHOWN)
        report.warn(
            f"Observations left the bounds of their space: {shown}{more}. They are used as they "
            "come. Check their units, or widen the bounds."
        )
    if len(seen.rewards) > 1 and np.all(seen.lowest == seen.highest):
        report.warn("The observation never changed. Check that step() returns the new readings.")


def _column_names(space: FlatSpace, given: list[str] | None) -> list[str]:
    if given and len(given) == space.size:
        return given
    return [
        f"{leaf.name or 'observation'}[{index}]"
        for leaf in space.leaves
        for index in range(leaf.columns.stop - leaf.columns.start)
    ]


def _one_line(space: FlatSpace) -> str:
    with np.printoptions(threshold=8, edgeitems=2, precision=4):
        return " ".join(str(space.space).split())
