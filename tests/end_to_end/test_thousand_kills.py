"""SIGKILL at random moments changes no digest, and repeats at most the steps in flight."""

import collections
import random
import signal
import time

import pytest

from support.training_journals import Site
from support.training_processes import TrainProcess
from support.training_runs import EVERYTHING, TINY

RARELY = {"checkpoint_interval": 150, "log_interval": 7}
FAULTY = {"max_env_faults": 10**6, "fault_reward": -9.0}
RUNS = {  # the options, the simulator's, and the share of the thousand kills
    "overlapped": (TINY | RARELY | {"eval_interval": 110}, {}, 90),
    "everything": (EVERYTHING | RARELY | {"eval_interval": 170}, {}, 50),
    "three-faulty": (TINY | RARELY | FAULTY | {"num_envs": 3}, {"fails_above": 0.9}, 60),
    "populate": ({"steps": 1, "checkpoint_seconds": 0.1}, {}, 300),
    "populate-four": ({"steps": 1, "checkpoint_seconds": 0.1, "num_envs": 4}, {}, 300),
    "populate-faulty": (
        {"steps": 1, "checkpoint_seconds": 0.1, "num_envs": 2} | FAULTY,
        {"fails_above": 0.9},
        180,
    ),
    "populate-workers": ({"steps": 1, "num_envs": 2, "worker_type": "process"}, {}, 20),
}
QUICK = [("overlapped", 3), ("populate-four", 8)]
THOUSAND = [pytest.param(name, run[-1], marks=pytest.mark.slow) for name, run in RUNS.items()]


def kill_once(site, options, moments):
    """After some new steps, in recovery, or before it. Returns what the process was doing."""
    size = site.log.stat().st_size
    goal = size + moments.randrange(1, 1000)
    cue = moments.choices(["no such line", "Recovering", "Resuming"], [5, 4, 1])[0]
    with TrainProcess(site.folder, options) as process:
        process.wait_until(lambda: site.log.stat().st_size >= goal or cue in process.stderr)
        time.sleep(moments.uniform(0, 0.01 if "steps" in options else 0.05))
        process.send(signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL, process.stderr
    assert "closed as truncated" not in process.stderr and "Traceback" not in process.stderr
    if site.log.stat().st_size > size:
        return "collecting"
    return "recovering" if "Recovering" in process.stderr else "starting"


@pytest.mark.parametrize(("name", "kills"), QUICK + THOUSAND)
def test_kills_at_random_moments_cost_no_step(run_dir, name, kills):
    options, kwargs, _ = RUNS[name]
    site, moments = Site(run_dir, options, **kwargs), random.Random(f"{name}{kills}")
    budget, envs = "steps" if "steps" in options else "train_steps", options.get("num_envs", 1)
    phases, repeated = collections.Counter(), 0
    for _ in range(kills):
        phases[kill_once(site, site.options | {budget: 10**9}, moments)] += 1
        repeated, before = site.repeated, repeated
        assert repeated - before <= envs

    taken = len(set(site.taken))
    rounds = taken // envs * options.get("updates_per_iteration", 1)
    rounds //= options.get("collect_steps_per_iteration", 1)
    end = {budget: (taken if budget == "steps" else rounds) + 20}
    site.finish(**end)
    assert site.repeated - repeated <= envs
    assert site.report["env_steps"] == len(set(site.taken))
    assert site.outcome() == site.unbroken(**end)
    assert kills < 20 or phases["recovering"]
    print(f"\n{name}: {dict(phases)}; {site.repeated} of {len(site.taken)} steps were repeats")
