"""What a run makes of another plant file when it resumes."""

from rl_service.config.resume import refuse_changes
from rl_service.config.train import TrainConfig
from rl_service.envs.plant import Plant
from rl_service.policies.stages.chain import in_order, spec_for, with_guards
from rl_service.policies.stages.guard import Guard, figures_of
from rl_service.policies.stages.limits import Limits
from rl_service.storage.checkpoints import Checkpoint
from rl_service.storage.state import State
from rl_service.training.warm_start import tracked

_FIXED = "That cannot change within a run. Leave out --plant to go on, or use another --run_dir."
_WAY_ON = "Start a new run with another --run_dir, or go on with --allow_config_change."


def stages_to_resume(config: TrainConfig, plant: Plant, last: Checkpoint) -> State | None:
    """Labels are free, and the figures of guards and limits need `allow_config_change`.

    What the networks rest on is fixed: tracks, and what has a rate limit or a limit.
    """
    stored, wanted = last.parts.get("stages", {}), spec_for(config, plant)
    before, now = tracked(stored), tracked(wanted)
    if before != now:
        counts = f"{len(before)}", f"{len(now)}" + " others" * (len(before) == len(now))
        refuse_changes([("the plant's tracks", *counts)])
    if not (stored and plant.has_file):
        return stored or None

    def rate_limited(stages: State) -> list[str]:
        rates = stages.get(Guard.kind, {}).get("max_change") or ()
        return [name for name, rate in zip(plant.action_names, rates, strict=False) if rate]

    def limited(stages: State) -> list[str]:
        limits = stages.get(Limits.kind, {}).get("limits", ())
        return [
            x["name"] if x["column"] is None else plant.reading_names[x["column"]] for x in limits
        ]

    for name, of in (("actions with a max_change", rate_limited), ("limits", limited)):
        if of(stored) != of(wanted):
            refuse_changes(
                [(f"the plant's {name}", of(stored) or "none", of(wanted) or "none")], _FIXED
            )

    stages = with_guards(stored, plant) | {k: x for k, x in wanted.items() if k == Limits.kind}
    unguarded = figures_of(Plant.bind(None, plant.spaces))
    old, new = (_figures(unguarded, each) for each in (stored, stages))
    changes = [(f"the plant's {key}", old[key], new[key]) for key in old if old[key] != new[key]]
    if changes and not config.allow_config_change:
        refuse_changes(changes, _WAY_ON)
    return in_order(stages) if changes or Guard.kind not in stored else stored


def _figures(defaults: State, stages: State) -> State:
    guard, limits = stages.get(Guard.kind, {}), stages.get(Limits.kind, {}).get("limits", ())
    ends = [{key: x[key] for key in ("min", "max", "share") if key in x} for x in limits]
    return {key: guard.get(key, default) for key, default in defaults.items()} | {"limits": ends}
