"""Running a study's trials, several at once, and noting each decision before it takes effect."""

import logging
import select
from collections.abc import Mapping, Sequence
from typing import Any

from rl_service.errors import RlServiceError, RunError, Stopped, UsageError
from rl_service.progress import Progress
from rl_service.reports.tables import counted, number
from rl_service.signals import StopRequest
from rl_service.studies.job import Job
from rl_service.studies.search_state import FIRST_RUNG, REDUCTION, SearchState
from rl_service.studies.study import Study
from rl_service.studies.trials import COMPLETE, DIVERGED, FAILED, PRUNED, RUNNING, Run, Trial
from rl_service.studies.yardstick import Yardstick

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_LAST_RUNG = FIRST_RUNG * REDUCTION**2
_VERBS = {COMPLETE: "is complete", PRUNED: "is pruned", DIVERGED: "diverged", FAILED: "failed"}
_OTHER_EPISODES = (
    "The simulator began an evaluation's episodes differently each time, although their seeds were "
    "the same, so no trial can be called best. Have reset() use its seed, and start another study "
    "with another --study_dir."
)


class Search:
    def __init__(
        self,
        study: Study,
        state: SearchState,
        yardstick: Yardstick,
        jobs: int,
        extra: Mapping[str, Any],
        observers: Sequence[str],
    ) -> None:
        """`extra` holds options of this job, which the study does not store."""
        self._study, self._state, self._most_jobs = study, state, jobs
        self._yardstick, self._extra, self._observers = yardstick, extra, observers
        self._jobs: dict[Job, tuple[Trial, Run]] = {}
        self._halt: BaseException | None = None  # raised once the runs under way have saved
        self._was_refused = False

    def run(self, stop: StopRequest) -> None:
        study = self._study
        stop.defer()
        self._require_same_episodes()
        with Progress("Tuning", max(study.goal, len(study.trials)), "trials", self._ended()) as bar:
            try:
                while self._keep_busy(stop):
                    ended = self._ended()
                    self._listen()
                    under_way = sum(
                        max(j.env_steps - r.env_steps, 0) for j, (_, r) in self._jobs.items()
                    )
                    bar.note = f"{study.steps_spent + under_way:,} simulator steps"
                    bar.advance(self._ended() - ended)
            finally:
                for job in self._jobs:
                    job.close()
        if self._halt:
            raise self._halt

    def _ended(self) -> int:
        return sum(trial.state != RUNNING for trial in self._study.trials)

    def _keep_busy(self, stop: StopRequest) -> bool:
        """Starts runs, or stops them. False once there is nothing to wait for."""
        try:
            stop.raise_if_due()
        except Stopped as stopped:
            self._halt = stopped
        while not self._halt and len(self._jobs) < self._most_jobs and (trial := self._next()):
            self._start(trial)
        if self._halt:
            for job in self._jobs:
                job.stop()
        return bool(self._jobs)

    def _next(self) -> Trial | None:
        study, busy = self._study, {trial.number for trial, _ in self._jobs.values()}
        for trial in study.trials:
            if trial.state == RUNNING and trial.number not in busy:
                return trial
        if len(study.trials) >= study.goal:
            return None
        trial = study.add_trial(self._state.draw())
        study.save()
        options = ", ".join(f"{k}={v}" for k, v in study.shareable_options(trial).items())
        log.info("Trial %d: %s.", trial.number, options)
        return trial

    def _start(self, trial: Trial) -> None:
        run = trial.next_run
        assert run
        try:
            options = {**self._extra, **self._study.config_of(trial), "seed": run.seed}
        except UsageError as error:
            self._refuse(trial, str(error))
        else:
            self._jobs[Job(self._study.run_dir(trial, run), options, self._observers)] = trial, run

    def _listen(self) -> None:
        select.select(list(self._jobs), [], [], _POLL_SECONDS)
        for job, (trial, run) in list(self._jobs.items()):
            status = job.status  # first, so that all that it said before it ended is heard
            while message := job.hear():
                if message["kind"] == "progress":
                    job.env_steps = message["env_steps"]
                elif message["kind"] == "evaluation":
                    self._judge(trial, run, message["evaluation"])
                else:
                    job.has_concluded = True
                    self._conclude(trial, run, message)
                job.tell(trial.state == RUNNING)
            if status is not None:
                del self._jobs[job]
                job.close()
                if not job.has_concluded:
                    cause = f"signal {-status}" if status < 0 else f"status {status}"
                    error = f"Its process ended with {cause}; see {job.log}."
                    self._conclude(trial, run, {"kind": "failed", "error": error})

    def _judge(self, trial: Trial, run: Run, evaluation: dict[str, Any]) -> None:
        if trial.state != RUNNING:
            return
        self._yardstick.mark(run, evaluation)
        # After a kill, a run meets again those since its checkpoint.
        if all(each["train_step"] < evaluation["train_step"] for each in run.evaluations):
            run.evaluations.append(evaluation)
            run.env_steps = evaluation["env_steps"]
        else:
            run.evaluations = [
                evaluation if each["train_step"] == evaluation["train_step"] else each
                for each in run.evaluations
            ]
        self._require_same_episodes()
        saves_steps = len(trial.runs) > 1 or evaluation["thousandths"] < _LAST_RUNG
        if self._state.is_behind(trial) and saves_steps:
            self._end(trial, PRUNED)
        else:
            self._study.save()

    def _require_same_episodes(self) -> None:
        if not self._study.has_same_episodes:
            self._halt = self._halt or RlServiceError(_OTHER_EPISODES)

    def _conclude(self, trial: Trial, run: Run, ending: dict[str, Any]) -> None:
        if trial.state != RUNNING:
            return
        run.env_steps = ending.get("env_steps", run.env_steps)
        match ending["kind"]:
            case "finished":
                run.is_finished, self._was_refused = True, False
                if trial.next_run:
                    self._study.save()
                elif trial.score is None:
                    self._end(trial, FAILED, "No evaluation finished an episode without a fault")
                else:
                    self._end(trial, COMPLETE)
            case "diverged":
                self._end(trial, DIVERGED, ending["error"])
            case "refused":
                self._refuse(trial, ending["error"])
            case "stopped":
                self._halt = self._halt or Stopped(ending["status"] - 128)
            case _:
                way_on = "The study is saved: run the same command to carry on."
                error = RunError(f"In trial {trial.number}: {ending['error']} {way_on}")
                self._halt = self._halt or error

    def _refuse(self, trial: Trial, error: str) -> None:
        """One refusal may be the doing of that trial's options. Two in a row hardly are."""
        if not any(each.env_steps for each in self._study.trials):
            self._halt = self._halt or UsageError(error)
        elif not self._halt:
            self._end(trial, FAILED, error)
            if self._was_refused:
                self._halt = RlServiceError(
                    "Two trials in a row were refused. Mend the cause if they share one, and run "
                    "the same command to carry on."
                )
            self._was_refused = True

    def _end(self, trial: Trial, state: str, error: str | None = None) -> None:
        trial.state, trial.error = state, error
        self._was_refused &= bool(error)
        self._study.save()
        self._state.close(trial)
        outcome = error.rstrip(".") if error else f"score {number(trial.score)}"
        if not error and (unmet := -trial.standing.compliance):
            outcome += f", with {counted(unmet, 'requirement')} not met"
        spent = f"{self._study.steps_spent:,} simulator steps spent so far"
        log.info("Trial %d %s: %s. %s.", trial.number, _VERBS[state], outcome, spent)
