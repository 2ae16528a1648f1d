"""Ray workers on a real head. Every driver runs in the head's network namespace."""

import json
import shutil
import subprocess
import sys
import textwrap
from unittest import mock

import psutil
import pytest

from rl_service.training.inspection import inspect_run
from support import interpreters, ray_head
from support.collecting import assert_whole_episodes
from support.simulators import Site, wait_until
from support.worker_runs import WorkerRun, finish

pytestmark = pytest.mark.real_agent  # as a new interpreter has
ON_RAY = {"worker_type": "ray", "ray_address": ray_head.ADDRESS}


@pytest.fixture(scope="module")
def head():
    if obstacle := ray_head.obstacle():
        pytest.skip(obstacle)
    with ray_head.RayHead(cpus=4) as head:
        yield head


@pytest.fixture(scope="module")
def inline_result(head, tmp_path_factory):
    run = WorkerRun(tmp_path_factory.mktemp("inline"))
    with mock.patch("support.training_learner.is_wanted", False):
        run.train()
    return run.result()


def drive(head, folder, script, **variables):
    """Runs a script that collects without TensorFlow."""
    preamble = f"""
        import os, signal, pathlib, psutil, pytest
        from rl_service.errors import RunError, UsageError
        from support.collecting import *
        from support.simulators import Site
        folder, ON_RAY = pathlib.Path({str(folder)!r}), {ON_RAY}
        site = Site(folder / "site")
    """
    source = textwrap.dedent(preamble) + textwrap.dedent(script)
    command = [*head.enter, sys.executable, "-P", "-c", source]
    environment = head.environment | variables
    done = subprocess.run(
        command, env=environment, cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


def test_ray_workers_give_the_same_run_quietly(head, tmp_path, inline_result):
    run = WorkerRun(tmp_path, head)
    output = run.train(**ON_RAY).replace(str(tmp_path), "")
    assert run.result() == inline_result
    assert "ray" not in output.lower(), output
    assert sorted(run.site.pids("close")) == sorted(run.site.pids("build"))


@pytest.mark.slow
def test_so_does_a_guarded_run_on_a_controller_with_memory(head, tmp_path, tmp_path_factory):
    (plant := tmp_path / "plant.yaml").write_text("actions:\n  gas: {max_change: 0.1}\n")
    options = {"env": "support.controllers:Oven", "env_kwargs": {}, "plant": str(plant)}
    options["controller"] = "support.controllers:Dithering"
    inline, on_ray = WorkerRun(tmp_path_factory.mktemp("inline")), WorkerRun(tmp_path, head)
    with mock.patch("support.training_learner.is_wanted", False):
        inline.train(**options)
    on_ray.train(**options, **ON_RAY)
    assert on_ray.result() == inline.result()
    assert on_ray.rows()["controller_action"].std() > 0


@pytest.mark.slow
def test_so_does_a_run_whose_actor_and_trainer_are_killed(head, tmp_path, inline_result):
    run = WorkerRun(tmp_path, head)
    run.site.lay("hang", step=4)
    with run.started(**ON_RAY) as trainer:
        parents = psutil.Process(run.wait_for("hang", trainer)).parents()
        run.site.lay("hang", step=8)
        (actor,) = set(parents) & set(head.actors())
        actor.kill()
        wait_until(lambda: len(run.site.pids("hang")) == 2)
    wait_until(lambda: not head.actors())
    assert inspect_run(run.path)["train_step"] >= 4

    run.train(worker_type="inline")
    assert run.result() == inline_result


@pytest.mark.slow
def test_sigterm_checkpoints_and_ray_carries_on(head, tmp_path, inline_result):
    run = WorkerRun(tmp_path, head)
    run.site.lay("dawdle", step=4)
    with run.started(**ON_RAY) as trainer:
        run.wait_for("dawdle", trainer)
        trainer.terminate()
        finish(trainer, 143)
    assert inspect_run(run.path)["state"] == "stopped"
    run.train(**ON_RAY)
    assert run.result() == inline_result


@pytest.mark.slow
def test_signal_handlers_survive_and_failures_are_the_simulators_own(head, tmp_path):
    script = """
        heard = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: heard.append(number))
        spec = simulator(site, daemon=True)
        site.lay("hang", step=2)
        with Collection(folder, spec, env_timeout=1, **ON_RAY) as collection:
            for number in (signal.SIGINT, signal.SIGTERM):
                os.kill(os.getpid(), number)
            assert_same(collection.collect(3).rows(), undisturbed(folder, simulator(), 3))
            assert sorted(heard) == [signal.SIGINT, signal.SIGTERM]
            site.lay("exit", step=4, times=4)
            with pytest.raises(RunError, match="status 7.*solver diverged.*3 replacements"):
                collection.collect(1)
        with pytest.raises(UsageError, match="Check --env_kwargs"):
            Collection(folder, simulator(colour="red"), **ON_RAY)
    """
    drive(head, tmp_path, script)
    assert not Site(tmp_path / "site").survivors()


def test_an_address_where_nothing_listens_is_refused_with_nothing_written(head, tmp_path):
    run = WorkerRun(tmp_path, head)
    output = run.train(2, worker_type="ray", ray_address="127.0.0.1:9")
    assert output.startswith("Error: Nothing answers at 127.0.0.1:9")
    assert not run.path.exists()


@pytest.mark.slow
def test_an_address_where_something_else_listens_is_refused(head, tmp_path):
    script = """
        import socket
        with socket.create_server(("127.0.0.1", 0)) as other:
            address = f"127.0.0.1:{other.getsockname()[1]}"
            with pytest.raises(UsageError, match="Could not join Ray"):
                Collection(folder, simulator(), worker_type="ray", ray_address=address)
    """
    drive(head, tmp_path, script)


@pytest.mark.slow
@pytest.mark.parametrize("token", ["", "wrong"])
def test_a_missing_or_wrong_token_is_refused(head, tmp_path, token):
    script = """
        with pytest.raises(UsageError, match="token is missing or wrong"):
            Collection(folder, simulator(), **ON_RAY)
    """
    drive(head, tmp_path, script, RAY_AUTH_TOKEN=token)


@pytest.mark.slow
def test_ray_and_reverb_share_a_process(head, tmp_path):
    pytest.importorskip("reverb")
    run = WorkerRun(tmp_path, head)
    run.train(**ON_RAY, replay_backend="reverb", num_envs=2, eval_interval=0)
    assert_whole_episodes(run.rows(), running=2)


@pytest.mark.slow
def test_a_frozen_actor_and_a_full_cluster_do_not_hang_the_trainer(head, tmp_path):
    script = """
        from rl_service.workers import ray_worker
        ray_worker._TRANSPORT_SECONDS = 2
        with Collection(folder, simulator(site), env_timeout=1, **ON_RAY) as collection:
            parents = psutil.Process(*site.pids("build")).parents()
            actor = next(each for each in parents if each.cmdline()[0].startswith("ray::"))
            actor.suspend()
            try:
                assert_same(collection.collect(3).rows(), undisturbed(folder, simulator(), 3))
            finally:
                if actor.is_running():
                    actor.kill()
        ray_worker._PLACEMENT_NOTICE_SECONDS = ray_worker._PLACEMENT_SECONDS = 0.2
        ray_worker.CPUS_A_WORKER = 5
        with pytest.raises(RunError, match="no room.*lower --num_envs"):
            Collection(folder, simulator(), **ON_RAY)
    """
    drive(head, tmp_path, script)


@pytest.mark.slow
def test_ray_can_ship_the_environments_code(head, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "plant.py").write_text(
        "import gymnasium\nmake = lambda: gymnasium.make(open('id').read())"
    )
    (project / "id").write_text("Pendulum-v1")
    script = """
        with Collection(folder, EnvSpec("plant:make"), **ON_RAY) as collection:
            assert len(collection.collect(2).rows()) == 2
    """
    job = json.dumps({"runtime_env": {"working_dir": str(project)}})
    drive(head, tmp_path, script, RAY_JOB_CONFIG_JSON_ENV_VAR=job)


@pytest.mark.slow
def test_populate_and_evaluate_run_on_ray(head, tmp_path_factory):
    inline, remote = (WorkerRun(tmp_path_factory.mktemp("commands"), head) for _ in range(2))
    assert remote.populate_and_evaluate(**ON_RAY) == inline.populate_and_evaluate()


@pytest.mark.slow
def test_a_simulator_and_its_baseline_run_in_their_own_python_on_ray(head, tmp_path):
    shutil.copy(interpreters.PLANTS, tmp_path)
    interpreters.bare_environment(tmp_path / "bare")
    script = """
        from rl_service.policies.loading import resolve_policy
        with Collection(folder, EnvSpec("plants:Boiler", python="bare"), **ON_RAY) as collection:
            expected = undisturbed(folder, EnvSpec("plants:Boiler"), 15)
            assert_same(collection.collect(15).rows(), expected)
            policy = resolve_policy("plants:thermostat").bind(collection.envs)
            assert abs(policy.act(collection.episodes[0].context)) == 0.5
        with pytest.raises(UsageError, match="'elsewhere', which does not exist"):
            Collection(folder, EnvSpec("plants:Boiler", python="elsewhere"), **ON_RAY)
    """
    drive(head, tmp_path, script)
