"""Training with process workers, against the same run with inline ones."""

import signal

import psutil
import pytest

from rl_service.training.inspection import inspect_run
from support.collecting import assert_whole_episodes
from support.recordings import assert_recording_matches
from support.worker_runs import WorkerRun, finish


@pytest.fixture(scope="module")
def inline_result(tmp_path_factory):
    run = WorkerRun(tmp_path_factory.mktemp("inline"))
    run.train()
    return run.result()


@pytest.mark.slow
def test_process_workers_give_the_same_run(tmp_path, inline_result):
    run = WorkerRun(tmp_path)
    assert "Warning" not in run.train(worker_type="process")
    assert run.result() == inline_result
    assert sorted(run.site.pids("close")) == sorted(run.site.pids("build"))


def test_so_does_a_run_whose_workers_and_trainer_are_stopped_and_killed(tmp_path, inline_result):
    run = WorkerRun(tmp_path)
    run.site.lay("kill", step=2)
    run.site.lay("dawdle", step=4)
    with run.started(worker_type="process") as trainer:
        run.wait_for("dawdle", trainer)
        parent = psutil.Process(trainer.pid)
        for process in [parent, *parent.children(recursive=True)]:
            process.send_signal(signal.SIGTERM)  # as a scheduler does
        assert finish(trainer, 143).count("Replacing worker") == 1
    assert inspect_run(run.path)["state"] == "stopped"

    run.site.lay("exit", step=6)
    run.site.lay("hang", step=8)
    with run.started(worker_type="process") as trainer:
        run.wait_for("hang", trainer)
    assert inspect_run(run.path)["state"] == "interrupted"

    run.train(worker_type="process")
    assert not run.site.traps()
    assert run.result() == inline_result
    assert_recording_matches(*(run.path / "episodes").iterdir(), run.rows())


def test_a_worker_that_keeps_dying_ends_the_run_with_its_error_and_a_checkpoint(tmp_path):
    run = WorkerRun(tmp_path)
    run.site.lay("exit", step=4, times=4)
    output = run.train(1, worker_type="process", num_envs=1, warmup_steps=2)
    error = output.splitlines()[-1]
    assert "step 4 of episode 0" in error
    assert "status 7" in error
    assert "the solver diverged" in error
    assert inspect_run(run.path)["state"] == "failed"
    assert run.rows()["truncated"].tolist() == [False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tf_uniform", "auto"])
def test_the_number_of_workers_may_change(tmp_path, backend):
    run, collected = WorkerRun(tmp_path), 8
    for count, done, train_steps in [(4, 0, 2), (2, 2, 12), (5, 12, 24)]:
        collected += count * (train_steps - done)
        flags = {"num_envs": count, "train_steps": train_steps, "replay_backend": backend}
        run.train(worker_type="process", n_step=2, **flags)
        assert len(run.rows()) == collected
        assert_whole_episodes(run.rows(), running=count)
    assert run.rows()["truncated"].sum() == 2
    assert_recording_matches(*(run.path / "episodes").iterdir(), run.rows())


@pytest.mark.slow
def test_populate_and_evaluate_use_the_same_workers(tmp_path_factory):
    inline, remote = (WorkerRun(tmp_path_factory.mktemp("commands")) for _ in range(2))
    assert remote.populate_and_evaluate(worker_type="process") == inline.populate_and_evaluate()
