"""A study's folder: what is searched, what all trials share, and how each has fared."""

import contextlib
import dataclasses
import functools
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_service.collection.simulators import Simulators
from rl_service.config.agents import AGENTS
from rl_service.config.options import plain
from rl_service.config.private import Secrets, has_text, holds_text, is_private, require_filled_in
from rl_service.config.simulator import NO_SIMULATOR
from rl_service.config.train import INCIDENTAL, TrainConfig, check_consistent, with_one_budget
from rl_service.envs.spaces import Spaces
from rl_service.envs.spec import EnvSpec
from rl_service.errors import UsageError
from rl_service.evaluation.starts import same_starts
from rl_service.evaluation.verdict import Standing
from rl_service.plugins import load_callable
from rl_service.storage import files
from rl_service.studies import space as spaces
from rl_service.studies.space import Dimension, Space
from rl_service.studies.trials import COMPLETE, Run, Trial
from rl_service.training.planning import with_agent_defaults
from rl_service.training.warm_start import WarmStart
from rl_service.workers.worker import Placement

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
RECORD, BEST, TRIALS = "study.json", "best.yaml", "trials"
DEFAULT_TRIALS, MOST_TRIALS, MOST_SEEDS = 20, 1_000, 100
EVALUATIONS = 9  # a trial, so that the first falls just past the pruner's first rung

_MAY_CHANGE = {*INCIDENTAL, "max_env_faults"}


@dataclasses.dataclass
class Study:
    folder: Path
    shared: dict[str, Any]  # only the options that were set, so that an agent's defaults apply
    space: Space
    seeds: int
    goal: int  # how many trials there are to be
    trials: list[Trial] = dataclasses.field(default_factory=list)

    @classmethod
    def plan(
        cls, folder: Path, given: Mapping[str, Any], space: Space, seeds: int | None
    ) -> "Study":
        """Writes nothing."""
        config = TrainConfig(**given)
        space = space or spaces.default_space(config.agent, given)
        shared = {name: value for name, value in given.items() if name not in space}
        _require_one_task(shared, space)
        goal = min(spaces.combinations(space) or DEFAULT_TRIALS, DEFAULT_TRIALS)
        is_offline = not config.collect_steps_per_iteration
        if config.env == NO_SIMULATOR or (is_offline and config.plant and "env" not in given):
            raise UsageError("Trials are scored on a simulator. Add --env.")
        if shared.get("eval_interval") == 0:
            raise UsageError("Trials are scored by their evaluations. Leave out --eval_interval.")
        if (shared.get("eval_interval") or 1) > (budget := _train_steps(shared)):
            raise UsageError(
                f"Trials are scored by their evaluations, and {budget:,} train steps would have "
                "none. Leave out --eval_interval, or raise the budget."
            )
        return cls(folder, shared, space, seeds or 1, goal)

    @classmethod
    def read(cls, folder: Path) -> "Study":
        stored = files.read_sealed_json(folder / RECORD, FORMAT_VERSION)
        space = {key: Dimension(**each) for key, each in stored["space"].items()}
        trials = list(map(Trial.from_json, stored["trials"]))
        return cls(folder, stored["shared"], space, stored["seeds"], stored["goal"], trials)

    def save(self) -> None:
        document = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        del document["folder"]
        files.write_atomically(
            self.folder / RECORD, files.seal_json(document), private=self.holds_text
        )

    def reopen(self, given: Mapping[str, Any], space: Space, seeds: int | None) -> None:
        """What is left out is as stored. Refuses all that would make trials unlike the old ones."""
        changes = []
        if space and space != self.space:
            changes.append(("search", spaces.describe(self.space), spaces.describe(space)))
        if seeds and seeds != self.seeds:
            changes.append(("seeds", str(self.seeds), str(seeds)))
        stored = TrainConfig(**self.shared)
        for name, value in given.items():
            old = plain(getattr(stored, name))
            if value != old and name not in _MAY_CHANGE and name not in self.space:
                changes.append((name, old, value))
        if changes:
            lines = [f"  {name}: stored {old}, requested {new}" for name, old, new in changes]
            way_on = "Give what is stored, or start another study with another --study_dir."
            raise UsageError("\n".join([f"{self.folder} holds another study:", *lines, way_on]))
        self.shared |= {name: value for name, value in given.items() if name in _MAY_CHANGE}

    def add_trial(self, draws: dict[str, float]) -> Trial:
        def options(train_steps: int) -> dict[str, Any]:
            return {key: each.value(draws[key], train_steps) for key, each in self.space.items()}

        budget = 1
        with contextlib.suppress(UsageError):  # `config_of` raises it again, as the trial's failure
            budget = _train_steps(spaces.laid_over(self.shared, options(1)))
        runs = [Run(self.seed + index) for index in range(self.seeds)]
        self.trials.append(Trial(len(self.trials), draws, options(max(budget, 1)), runs))
        return self.trials[-1]

    def config_of(self, trial: Trial) -> dict[str, Any]:
        """A whole `--config`. Raises if its options do not go together."""
        config = spaces.laid_over(self.shared, trial.options)
        if config.get("eval_interval") is None:
            config["eval_interval"] = max(_train_steps(config) // EVALUATIONS, 1)
        check_consistent(TrainConfig(**config))
        return config

    def shareable_options(self, trial: Trial) -> dict[str, Any]:
        return trial.options | {
            key: each.shareable(key).value(trial.draws[key])
            for key, each in self.space.items()
            if is_private(key)
        }

    def secrets_of(self, trial: Trial) -> Secrets:
        return Secrets.of(self.shared | trial.options)

    def run_dir(self, trial: Trial, run: Run) -> Path:
        return self.folder / TRIALS / f"{trial.number:03}-seed{run.seed}"

    def run_dirs(self, trial: Trial) -> Sequence[Path]:
        return [self.run_dir(trial, run) for run in trial.runs]

    @property
    def seed(self) -> int:
        return TrainConfig(**self.shared).seed

    @property
    def holds_text(self) -> bool:
        """Whether its options may hold a secret, so that files with them are the owner's alone."""
        searched = [each.values for key, each in self.space.items() if is_private(key)]
        return holds_text(self.shared) or has_text(searched)

    @property
    def has_same_episodes(self) -> bool:
        """Whether all evaluations of each seed met the same, without which no score ranks."""
        return all(
            same_starts(
                *(each["starts"] for run in runs for each in run.evaluations if each.get("starts"))
            )
            for runs in zip(*(trial.runs for trial in self.trials), strict=True)
        )

    @property
    def ranked(self) -> list[Trial]:
        """Those that ran in full come first. Of equals, the earlier one does."""
        return sorted(self.trials, key=merit, reverse=True)

    @property
    def winner(self) -> Trial | None:
        return next((trial for trial in self.ranked if trial.state == COMPLETE), None)

    @property
    def steps_spent(self) -> int:
        return sum(trial.env_steps + trial.evaluation_steps for trial in self.trials)

    @property
    def steps_unpruned(self) -> int:
        """What as many full trials would have taken, judging by those that there are."""
        full = [t.env_steps + t.evaluation_steps for t in self.trials if t.state == COMPLETE]
        others = [t for t in self.trials if t.state != COMPLETE]
        pruned = [t for t in others if not t.error]
        broken = sum(t.env_steps + t.evaluation_steps for t in others if t.error)
        return sum(full) + broken + len(pruned) * sum(full) // max(len(full), 1)


def merit(trial: Trial) -> tuple[bool, bool, Standing]:
    return trial.state == COMPLETE, trial.score is not None, trial.standing


def _require_one_task(shared: Mapping[str, Any], space: Space) -> None:
    """Or the trial with the easiest task would win."""
    held = shared.get("eval_env_kwargs", {})
    require_filled_in(held)
    require_filled_in(shared.get("env_kwargs", {}))
    for key, dimension in space.items():
        part = key.partition(".")[2]
        if part and part not in held and len(dimension.values) > 1:
            raise UsageError(
                f"Searching {key} would score each trial on another task. Give the value on which "
                f"all are to be scored: --eval_env_kwargs='{{{json.dumps(part)}: VALUE}}'."
            )


def _train_steps(options: Mapping[str, Any]) -> int:
    """Of a run with those options, to space its evaluations and schedules."""
    config = with_one_budget(TrainConfig(**options))
    if not config.env_steps:
        return config.train_steps
    check_consistent(config)
    place = json.dumps([EnvSpec.of(vars(config)).options(), vars(Placement.of(config))])
    simulator, episode_steps = _look_at_simulator(place)
    agent, start = load_callable(AGENTS[config.agent]), WarmStart(config)
    facts = simulator, episode_steps, start.num_frames, start.inherited
    return with_agent_defaults(config, agent, *facts).train_steps


@functools.cache
def _look_at_simulator(place: str) -> tuple[Spaces, int | None]:
    spec, placement = json.loads(place)
    one = Placement(**placement | {"num_envs": 1})
    with contextlib.closing(Simulators(EnvSpec.of(spec), one)) as envs:
        return envs.spaces, envs.traits.max_episode_steps
