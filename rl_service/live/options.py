"""From the options that a `LiveRun` is given to those of its run. Needs no TensorFlow."""

import dataclasses
import numbers
from typing import Any

from rl_service.config.agents import AgentOptions
from rl_service.config.given import given_values
from rl_service.config.options import OnResume, fields_of, rules_of
from rl_service.config.simulator import NO_SIMULATOR
from rl_service.config.text import suggest
from rl_service.config.train import TrainConfig, run_dir_of
from rl_service.envs.contents import EXTERNAL
from rl_service.envs.plant.file import FORMAT_VERSION
from rl_service.errors import UsageError
from rl_service.policies.trained import DECISION
from rl_service.storage.checkpoints import Checkpoint
from rl_service.storage.lag import LIVE
from rl_service.storage.run_folder import RunFolder
from rl_service.storage.state import State

MODES = SHADOW, FIXED, LEARNING = "shadow", "fixed", "learning"

# What another run's weights rest on: all that a resume could not change, and what values mean.
_OF_THE_WEIGHTS = (
    *(k for k, x in fields_of(AgentOptions).items() if rules_of(x).on_resume is OnResume.FIXED),
    *("agent", "gamma", "reward_scale", "move_penalty"),
)
_NO_SIMULATOR = "there is no simulator"
_OWN_LOOP = "your program owns the loop, and ends an episode with end_episode()"
_EVERY_STEP = "every step is kept, and export-replay reads them"
_REFUSED = {  # unless at their defaults
    **dict.fromkeys(("env_kwargs", "env_python", "worker_type", "num_envs"), _NO_SIMULATOR),
    **dict.fromkeys(("max_env_faults", "eval_env_kwargs"), _NO_SIMULATOR),
    **dict.fromkeys(("max_hours", "max_episode_steps", "short_episodes"), _OWN_LOOP),
    **dict.fromkeys(("journal", "save_replay", "record_episodes"), _EVERY_STEP),
}


def check_mode(mode: Any, strength: Any) -> None:
    if mode not in MODES:
        hint = suggest(str(mode), MODES)
        raise UsageError(f"mode is {mode!r}, but must be shadow, fixed or learning.{hint}")
    is_share = isinstance(strength, numbers.Real) and 0 <= float(strength) <= 1
    if not (strength is None or is_share):
        raise UsageError(f"strength is {strength!r}, but must be a number from 0 to 1.")


def live_config(config: TrainConfig) -> tuple[TrainConfig, State | None]:
    """Also, for a new run that takes another's actor, that run's decision to keep it or not."""
    given = given_values(config)
    _refuse_what_cannot_apply(given)
    config = dataclasses.replace(config, env=NO_SIMULATOR, overlap="off")
    config = dataclasses.replace(config, run_dir=str(run_dir_of(config)))
    taken: dict[str, Any] = {}
    origin = decision = None  # the options of the run whose weights it will have, and its decision
    if (own := RunFolder(run_dir_of(config))).is_run():
        origin = _options_to_resume(own, given)
    elif config.init_from:
        source = _newest(RunFolder(config.init_from)).parts
        origin = source["config"] if set(config.init_parts) != {"replay"} else None
        taken = _options_of(source["config"], given, takes_weights=bool(origin))
        if "actor" in (config.init_parts or ["actor"]):
            decision = source.get(DECISION)
    has_spaces = not own.is_run() and (config.init_from or config.starter_buffer)
    if has_spaces and not (config.plant or taken.get("plant")):
        taken["plant"] = {"format_version": FORMAT_VERSION}  # which still guards against NaN
    if origin and not origin.get("controller") and config.controller == EXTERNAL:
        taken["controller"] = None  # whose action still serves in shadow, and as the fallback
    return dataclasses.replace(config, **taken), decision


def check_run(config: TrainConfig, mode: str, strength: float | None) -> None:
    """For the options as they are once the stored ones are merged in."""
    if strength is not None and not config.controller:
        raise UsageError("strength scales a correction, and this run has no controller.")
    if mode == LEARNING and config.agent == "imitate":
        raise UsageError(
            "The agent imitate only copies a log, so it has no learning mode. Start a run with "
            "another run_dir, controller='external' and no init_from: it learns with refine."
        )


def _options_to_resume(run: RunFolder, given: dict[str, Any]) -> State:
    if LIVE not in (last := _newest(run)).summary:
        raise UsageError(
            f"{run.path} is no live run. Use another run_dir, with this one as init_from to begin "
            "from its policy."
        )
    if "plant" in given and not given["plant"]:
        raise UsageError("A live run keeps its plant file. Leave plant out, or give another.")
    return last.parts["config"]


def _newest(run: RunFolder) -> Checkpoint:
    return run.read_newest(lambda checkpoint: checkpoint)


def _refuse_what_cannot_apply(given: dict[str, Any]) -> None:
    usual = TrainConfig()
    reasons = {k: why for k, why in _REFUSED.items() if k in given and given[k] != vars(usual)[k]}
    if given.get("env", NO_SIMULATOR) != NO_SIMULATOR:
        reasons["env"] = f"{_NO_SIMULATOR}; init_from takes the policy of a simulator's run"
    if given.get("collect_steps_per_iteration") == 0:
        reasons["collect_steps_per_iteration=0"] = "that is offline; mode='fixed' learns nothing"
    if given.get("overlap") == "on":
        reasons["overlap"] = "updates run between the calls anyway"
    for name, reason in reasons.items():
        raise UsageError(f"A live run cannot take {name}, since {reason}. Leave it out.")


def _options_of(source: State, given: dict[str, Any], takes_weights: bool) -> dict[str, Any]:
    """Those that were not given. Code that a run names is never imported on its word."""
    taken = {"plant": source.get("plant")}
    if takes_weights and (controller := source.get("controller")):
        taken["controller"] = controller if isinstance(controller, dict) else EXTERNAL
    if takes_weights and given.get("agent", source.get("agent")) == source.get("agent"):
        taken |= {name: source.get(name) for name in _OF_THE_WEIGHTS}
    return {name: x for name, x in taken.items() if name not in given and x is not None}
