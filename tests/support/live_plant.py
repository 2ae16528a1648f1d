"""A tank that a test polls through `LiveRun`. One reading counts its steps, to tell rows by."""

import contextlib
import resource
import signal

import numpy as np

from rl_service import LiveRun, TrainConfig
from support.training_runs import TINY, cheaply

PERIOD, MAX_CHANGE = 10, 5
PLANT = {
    "period": f"{PERIOD} s",
    "readings": {"level": {"valid": [-50, 500]}, "tick": {}},
    "actions": {"valve": {"range": [0, 100], "max_change": MAX_CHANGE}},
    "limits": {"heat": {"max": 1}},
}
OPTIONS = {k: v for k, v in TINY.items() if k not in ("env", "train_steps", "eval_episodes")} | {
    "plant": PLANT,
    "controller": "external",
    "env_steps": 60,
    "normalize_observations": True,
    "exploration_noise": 0.5,
    "learning_rate": 0.05,
}


def control(observation):
    return [np.clip(50 + 0.5 * (50 - observation[0]), 0, 100)]


class Tank:
    def __init__(self):
        self.level, self.tick, self.valve = 45.0, 0, 50.0
        self.received = {}  # by tick

    def poll(self, live, count=1, override=None, **changes):
        """The decisions of that many steps. `override` is what the valve gets in their place."""
        decisions = []
        for _ in range(count):
            readings = [self.level, self.tick]
            usual = {
                "readings": readings,
                "controller_action": control(readings),
                "reward": -abs(self.level - 50),
                "applied": [self.valve],
                "info": {"heat": 0.0},
                "time": self.tick * PERIOD,
            }
            decisions.append(decision := live.act(**usual | changes))
            if override is not None or decision.action is not None:
                self.valve = decision.action.item() if override is None else override
            self.received[self.tick] = np.float32(self.valve)
            self.level += 0.2 * (self.valve - self.level) + np.sin(self.tick)
            self.tick += 1
        return decisions

    def check(self, rows):
        """Each row is one period long, and holds the action that the valve got."""
        ticks = rows["observation"][:, 1]
        assert (rows["next_observation"][:, 1] == ticks + 1).all()
        assert rows["action"][:, 0].tolist() == [self.received[tick] for tick in ticks]
        return ticks.astype(int).tolist()


@contextlib.contextmanager
def live_run(run_dir, mode, strength=None, **options):
    given = {name: x for name, x in (OPTIONS | options).items() if x is not None}
    with cheaply(), LiveRun(TrainConfig(run_dir=run_dir, **given), mode, strength) as live:
        yield live


@contextlib.contextmanager
def disk_full(room=0):
    """No file of this process may grow past `room` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # as Python leaves it
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
