"""The example of a user's own loop, and the code that docs/replay.md shows."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf
from replay_kit import BUILT_IN, episode, feed, needs_reverb, sampled_windows, windows_of

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/own_loop.py"


def python_blocks():
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs/replay.md").read_text(), re.S)


def test_the_code_on_the_page_runs(tmp_path, monkeypatch, capsys, make_manager):
    monkeypatch.chdir(tmp_path)
    page = {"__name__": "page"}
    exec("\n".join(python_blocks()), page)
    assert capsys.readouterr().out == "(64, 3) (64,)\n"
    for options in (
        {"backend": page["InArray"]},
        {"backend": "auto", "sampler": page["RecentFirst"]},
    ):
        manager = make_manager(**options)
        feed(manager.create_replay_buffer()[1], episode(0, 3))
        assert sampled_windows(manager) == set(windows_of(0, 3))


@pytest.fixture
def without_tracing():
    """Tracing the stock agent takes far longer than a few eager updates."""
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


@pytest.mark.usefixtures("without_tracing")
@pytest.mark.filterwarnings("ignore")
@needs_reverb
@pytest.mark.slow
def test_trains_on_one_backend_and_resumes_on_the_other(tmp_path, capsys):
    train = runpy.run_path(str(EXAMPLE))["train"]
    for backend, steps in [("reverb", 2), ("tf_uniform", 4)]:
        train(tmp_path, backend, steps, warmup=5, save_interval=2)
    assert capsys.readouterr().out.splitlines() == [
        "From train step 0, with 0 frames",
        "To train step 2, with 7 frames",
        "From train step 2, with 7 frames",
        "To train step 4, with 8 frames",  # the reset cost the step that was waiting
    ]


@pytest.mark.slow
@pytest.mark.parametrize("backend", BUILT_IN)
def test_trains_and_resumes_as_a_script(tmp_path, backend):
    def run(steps):
        command = [sys.executable, EXAMPLE, tmp_path, f"--backend={backend}", f"--steps={steps}"]
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        return subprocess.check_output(command, env=environment, text=True, timeout=900)

    assert run(500).endswith("To train step 500, with 756 frames\n")
    assert run(1000).splitlines() == [
        "From train step 500, with 756 frames",
        "To train step 1000, with 1255 frames",
    ]
