import json
import math
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest


def run(*arguments):
    command = [sys.executable, "-m", "rl_service", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tf_uniform", "reverb"])
def test_an_imported_log_trains_and_comes_back_unchanged(tmp_path, backend):
    if backend == "reverb":
        pytest.importorskip("reverb")
    env = gymnasium.make("Pendulum-v1")
    lines = ["episode,obs_0,obs_1,obs_2,action_0,reward,terminated,truncated"]
    for episode in range(3):
        observation, _ = env.reset(seed=episode)
        for _ in range(30):
            after, reward, *_ = env.step(observation[:1])
            lines.append(",".join(map(str, [episode, *observation, observation[0], reward, 0, 0])))
            observation = after
    (tmp_path / "log.csv").write_text("\n".join(lines))

    run("import-replay", f"--input={tmp_path}/log.csv", f"--output_dir={tmp_path}/buffer")
    run(
        "train",
        f"--run_dir={tmp_path}/run",
        f"--starter_buffer={tmp_path}/buffer",
        f"--replay_backend={backend}",
        *["--agent=td3", "--collect_steps_per_iteration=0", "--warmup_steps=0", "--n_step=3"],
        *["--train_steps=10", "--log_interval=10", "--eval_interval=0"],
        *["--batch_size=8", "--hidden_sizes=8"],
    )

    events = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    (logged,) = [event for event in events if event["event"] == "train"]
    assert logged["train_step"] == 10
    assert 0 < logged["critic_loss"] < math.inf
    for name in ("buffer", "run"):
        run("export-replay", f"--input={tmp_path}/{name}", f"--output={tmp_path}/{name}.csv")
    exported = (tmp_path / "run.csv").read_text()
    assert exported == (tmp_path / "buffer.csv").read_text()
    assert len(exported.splitlines()) == 1 + 3 * 29
