"""`tune`: starts a study, or resumes the one in its folder, and scores its winner afresh."""

import contextlib
import dataclasses
import logging
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_service.config.options import OnResume, fields_of, plain, rules_of
from rl_service.config.simulator import GivenSimulator
from rl_service.config.text import dump_yaml
from rl_service.config.train import TrainConfig, overlay, with_one_budget
from rl_service.envs.contents import with_contents
from rl_service.errors import RunError, UsageError
from rl_service.evaluation.output import REPORT
from rl_service.evaluation.runner import DEFAULT_EPISODES, read_baselines
from rl_service.evaluation.scoreboard import Group
from rl_service.evaluation.settings import EvalSettings
from rl_service.policies.loading import is_word, resolve_policy
from rl_service.signals import stoppable
from rl_service.storage import files
from rl_service.storage.run_folder import RunFolder
from rl_service.studies import space as spaces
from rl_service.studies.compare import lineup_of, rank
from rl_service.studies.compare_result import Comparison
from rl_service.studies.search_state import SearchState, require_optuna
from rl_service.studies.searching import Search
from rl_service.studies.study import BEST, RECORD, TRIALS, Study
from rl_service.studies.trials import Trial
from rl_service.studies.tune_report import study_report
from rl_service.studies.tune_result import CHOSEN, Findings
from rl_service.studies.yardstick import BASELINE_EPISODES, Yardstick

log = logging.getLogger(__name__)

MOST_JOBS = 256
_FRESH = "fresh_episodes"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """None, and whatever is left out, is as the study has it, or else the default."""

    flags: Mapping[str, Any]  # options of `train`, converted
    preset: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    search: Sequence[str] = ()
    trials: int | None = None
    seeds: int | None = None
    jobs: int = 1
    study_dir: str | None = None
    baseline: str | None = None
    episodes: int = DEFAULT_EPISODES
    observers: Sequence[str] = ()


def tune(request: Request) -> Findings:
    """A signal to stop, or `max_hours`, has each run save and then raises a `KeyboardInterrupt`."""
    given, passing = _sort_options(request)
    space = spaces.parse_space(request.search)
    if request.baseline and not is_word(request.baseline, "none"):
        resolve_policy(request.baseline)  # so that a mistake shows now
    folder = _folder(request.study_dir, TrainConfig(**given))
    with stoppable(passing.pop("max_hours", None)) as stop, _claimed(folder):
        if (folder / RECORD).exists():
            study = Study.read(folder)
            study.reopen(given, space, request.seeds)
        else:
            study = Study.plan(folder, given, space, request.seeds)
        for name in study.space.keys() & request.flags.keys():
            raise UsageError(f"{name} is both searched and set. Leave out --{name}.")
        study.goal = request.trials or study.goal
        require_optuna()
        yardstick = Yardstick.measure(study, request.baseline, stop.raise_if_due)
        search_state = SearchState(study.space, study.seed, study.trials)
        _announce(study)
        study.save()
        files.sweep_unfinished(folder)
        if request.jobs > 1:  # the cores are shared out among the runs instead
            passing["intra_op_threads"] = 1
        Search(study, search_state, yardstick, request.jobs, passing, request.observers).run(stop)

        if not (winner := study.winner):
            raise RunError(
                f"No trial ran to its end; their logs are in {folder / TRIALS}. Raise --trials, or "
                "search elsewhere in another --study_dir."
            )
        config = dump_yaml(study.config_of(winner))
        files.write_atomically(folder / BEST, config.encode(), private=study.holds_text)
        fresh = _score_afresh(study, winner, request, stop.raise_if_due)
        findings = Findings(study, winner, fresh, yardstick.steps)
        study_report(findings).write(folder / REPORT)
        return findings


def _sort_options(request: Request) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that the study stores, and those for this job only."""
    if request.flags.get("run_dir"):
        raise UsageError("Each trial has a run of its own, so use --study_dir, not --run_dir.")
    options = {name: plain(value) for name, value in overlay(request.preset, request.flags).items()}
    options = with_contents(options)  # so that every trial has the same, whatever befalls a file
    if options.get("plant"):
        options["plant"] = dict(options["plant"])
    options.pop("run_dir", None)
    with_one_budget(TrainConfig(**options))  # refuses two
    fields = fields_of(TrainConfig)
    passing = [name for name in options if rules_of(fields[name]).on_resume is OnResume.UNSTORED]
    return options, {name: options.pop(name) for name in passing}


def _folder(study_dir: str | None, config: TrainConfig) -> Path:
    name = re.sub(r"[^\w.-]+", "_", f"{config.agent}-{config.env}")
    return Path(study_dir or Path("studies", name)).expanduser().absolute()


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Admits one writer. A new study that is refused before any run has begun leaves nothing."""
    is_new = not (folder / RECORD).exists()
    for name in (BEST, REPORT, TRIALS, "checkpoints") if is_new else ():
        if (folder / name).exists():
            raise UsageError(f"{folder} has a {name} that is no study's. Use another --study_dir.")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    with RunFolder(folder).locked():
        try:
            yield
        except UsageError:
            if is_new and not any(folder.glob(f"{TRIALS}/*/checkpoints")):
                for name in (TRIALS, BASELINE_EPISODES):
                    shutil.rmtree(folder / name, ignore_errors=True)
                for name in (RECORD, ".lock", ".lease"):
                    (folder / name).unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    for path in made:
                        path.rmdir()
            raise


def _announce(study: Study) -> None:
    verb = "Resuming" if study.trials else "Starting"
    log.info("%s %s, which searches %s.", verb, study.folder, spaces.describe(study.space))
    if (count := spaces.combinations(study.space)) and count < study.goal:
        log.warning("There are only %d combinations, so later trials repeat earlier ones.", count)


def _score_afresh(
    study: Study, winner: Trial, request: Request, may_stop: Callable[[], None]
) -> Comparison:
    """Its score is the best of many on the same few episodes, and so too good."""
    runs, config = study.run_dirs(winner), TrainConfig(**study.config_of(winner))
    sources = [resolve_policy(run, "best") for run in runs]
    lineup = {Group(f"trial {winner.number}", runs=runs, bias=CHOSEN): sources}
    where = ("env_python", "max_env_faults", "worker_type", "ray_address", "env_timeout")
    given = GivenSimulator(**{name: getattr(config, name) for name in where})
    settings = EvalSettings.choose(sources[0], given, config.num_envs)
    baselines = [request.baseline] if request.baseline else []
    lineup |= lineup_of(read_baselines(baselines, settings, sources))
    return rank(lineup, settings, request.episodes, None, study.folder / _FRESH, may_stop)
