"""How long `LiveRun.act` takes while refine learns and saves, beside the bare policy's call.

    python benchmarks/live_latency.py    # 9 minutes

The example heater is polled every 50 ms. Every call is in learning mode, with an update after each
that follows the warm-up, a checkpoint every 500 updates and an export every 2,000. A call's time
runs from when it was due, so it includes any wait for the interpreter. The peer is `load_policy` on
the finished run, at the same pace: the same network and stages, with no journal and no learner.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
from common import hardware, row

from rl_service import LiveRun, TrainConfig, load_policy
from rl_service.envs.heater import HeaterEnv
from rl_service.envs.heater.pid import PID
from rl_service.training.inspection import inspect_run

PLANT = Path(__file__).parents[1] / "examples" / "opcua_plant.yaml"
PERIOD = 5  # on the plant's own clock


def timed(act: Callable[..., Any], calls: int, pause: float, reset: Callable[[], None]) -> list:
    """Seconds from when each call was due. `act` takes a step's values, and gives the action."""
    env, pid, seconds = HeaterEnv(), PID(), []
    (readings, info), reward, due = env.reset(seed=0), None, time.perf_counter()
    for call in range(calls):
        controller_action = pid(readings)
        due = max(due + pause, time.perf_counter())
        time.sleep(max(due - time.perf_counter(), 0))
        action = act(readings, controller_action, reward, info, call * PERIOD)
        seconds.append(time.perf_counter() - due)
        readings, reward, _, is_over, info = env.step(action)
        if is_over:
            (readings, info), reward = env.reset(), None
            pid.reset()
            reset()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--peer_calls", type=int, default=1000)
    parser.add_argument("--pause", type=float, default=0.05, help="seconds from call to call")
    flags = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        config = TrainConfig(
            plant=str(PLANT),
            controller="external",
            run_dir=folder,
            env_steps=flags.calls,
            checkpoint_interval=max(flags.calls // 20, 1),
            export_interval=max(flags.calls // 5, 1),
        )
        began, reasons = time.perf_counter(), set()
        with LiveRun(config, "learning") as live:
            opening = time.perf_counter() - began

            def act(readings: Any, controller: Any, reward: Any, info: Any, now: float) -> Any:
                decision = live.act(readings, controller, reward, info=info, time=now)
                reasons.add(decision.reason)
                return decision.action

            ours = timed(act, flags.calls, flags.pause, live.end_episode)
            saved_at = inspect_run(folder)["train_step"]
        if failures := [reason for reason in reasons if "learning has" in reason]:
            raise SystemExit(failures[0])
        policy = load_policy(folder, strength=1)

        def bare(readings: Any, controller: Any, *_: Any) -> Any:
            return policy(readings, controller_action=controller)

        peers = timed(bare, flags.peer_calls, flags.pause, policy.reset)

    print(hardware())
    print(
        row("Call", "Calls", "Median", "99th percentile", "Longest"),
        "|---|--:|--:|--:|--:|",
        sep="\n",
    )
    for name, seconds in (("`act`, learning", ours), ("the bare policy", peers)):
        figures = (f"{1000 * x:.1f} ms" for x in np.percentile(seconds, [50, 99, 100]))
        print(row(name, f"{len(seconds):,}", *figures))
    print(f"Opening took {opening:.1f} s. By the last call, train step {saved_at:,} was saved.")


if __name__ == "__main__":
    main()
