"""Every benchmark runs at a tiny size, with no peer, and reports. No figure is judged."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
HELPERS = {"common", "peers"}
TINY = {  # the flags, and what the output must hold
    "against_pid": (f"--plants --results={ROOT}/benchmarks/against_pid.jsonl", r"Median share \d"),
    "against_schedule": ("--steps=300 --seeds=1 --episodes=6", r"\| 300 \| 1 \| [+-]\d"),
    "c_export": ("--agents refine --steps=200 --rounds=1", r"\| `refine` \| [\d,]+ \| \d"),
    "checkpoint_pause": ("--held=10000 --saves=2", r"\| 10,000 \| \d+ ms"),
    "collection_scaling": ("--workers=2 --rounds=1 --worker_types process", r"`process` \| \d"),
    "export_memory": ("--rows=1000", r"Ratio: \d"),
    "from_nothing": ("--tasks Pendulum-v1 --steps=400 --seeds=1 --episodes=1", r"400 \| 1 \| -\d"),
    "import_scaling": ("--rows=1000 --repeats=1 --formats csv", r"\| csv \| \d"),
    "live_latency": ("--calls=300 --peer_calls=10 --pause=0.005", r"learning \| 300 \| \d"),
    "live_mock_plant": (
        "--shadow=20 --learning=300 --kills=1 --no_verdict",
        r"did not receive \| 0 \|\n.*\| 0; 0 \|\n.*\| 0 of ",
    ),
    "overlap": ("--rounds=1 --seconds=0.1 --backends tf_uniform", r"`tf_uniform` \| \d"),
    "race": ("--budget=300 --no_peers --seeds=1", r"\| frugal \| \d"),
    "recovery": ("--steps=20", r"Recovering 20 steps"),
    "search_pid": ("--trials=5", r"Return on other episodes: mean -\d"),
    "search_schedule": ("--episodes=1 --refinements=0 --held_out=1", r"format_version: 1"),
    "speed": ("--only sac-64/ours --rounds=1 --held=0", r"rl-service \| \d"),
    "step_cost": ("--rounds=1 --seconds=0.1 --no_release", r"\| \d+ µs \|"),
    "within_limits": (
        "--plants heater --variants frugal --seeds=1 --steps=250 --episodes=1",
        r"heater \| frugal \| -\d",
    ),
}


@pytest.mark.parametrize("name", sorted({x.stem for x in ROOT.glob("benchmarks/*.py")} - HELPERS))
def test_a_benchmark_runs(name, tmp_path):
    if name == "c_export" and not shutil.which("cc"):
        pytest.skip("There is no C compiler named cc.")
    if name == "live_mock_plant":
        pytest.importorskip("asyncua")
    flags, expected = TINY[name]
    command = [sys.executable, ROOT / "benchmarks" / f"{name}.py", *flags.split()]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    options = {"capture_output": True, "text": True, "timeout": 600}
    done = subprocess.run(command, cwd=tmp_path, env=variables, **options)
    assert done.returncode == 0, done.stderr
    assert re.search(expected, done.stdout), done.stdout
    if name == "race":  # nobody runs twice
        again = subprocess.run(command, cwd=tmp_path, env=variables, **options)
        assert (again.stdout, again.stderr) == (done.stdout, "")
