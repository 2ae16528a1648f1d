"""Small environments, and one trained run, for tests of evaluating, populating and exporting."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from rl_service import Observer, TrainConfig, train

ROOMS, DIAL = "verdict_kit:Rooms", "verdict_kit:Dial"
BOILER = "verdict_kit:Boiler"
RUN_SEED = 7
_runs = {}


class Rooms(gymnasium.Env):
    """Awkward spaces: nested, partly discrete, float64, and with actions of very unlike ranges."""

    instances_are_independent = True
    observation_space = spaces.Dict(
        {
            "Air": spaces.Box(250, 350, (2, 2), np.float64),
            "mode": spaces.Discrete(3, start=-1),
            "plant": spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]),
            "sun": spaces.Box(0, 1e6, (), np.float32),
        }
    )
    action_space = spaces.Box(np.array([285.1, 0]), np.array([300.1, 0.01]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self._steps += 1
        reward = -abs(action[0] - 290) / 10 - 100 * action[1] + np.random.normal(0, 0.1)
        return self._observe(), reward, False, self._steps == 5, {}

    def _observe(self):
        draw = self.np_random
        return {
            "Air": draw.normal(293, 2, (2, 2)),
            "mode": draw.integers(-1, 2),
            "plant": (draw.integers(0, 2, 2, np.int8), draw.integers(0, [2, 3])),
            "sun": np.float32(draw.uniform(0, 1e6)),
        }


class Dial(gymnasium.Env):
    """The reward is the action plus the episode's luck. It can fail, or send a signal, on cue."""

    instances_are_independent = True
    observation_space = spaces.Box(-10, 10, (2,), np.float32)
    action_space = spaces.Box(-2, 2, (1,), np.float32)

    def __init__(self, length=4, obeys_seed=True):
        self._length, self._obeys_seed, self._lifetime = length, obeys_seed, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self._obeys_seed else None)
        self._luck, self._steps = float(self.np_random.uniform(-10, 10)), 0
        return self._observe(), {}

    def step(self, action):
        self._steps, self._lifetime = self._steps + 1, self._lifetime + 1
        at, _, event = os.environ.get("DIAL_CUE", "0:").partition(":")
        once = os.environ.get("DIAL_ONCE")  # a file to make, so that a new worker is spared
        if self._lifetime == int(at) and not (once and Path(once).exists()):
            if once:
                Path(once).touch()
            if event == "raise":
                raise RuntimeError("the dial broke")
            os.kill(os.getpid(), int(event))
        info = {"kwh": 2.5, "zone": {"cold": np.int64(1)}, "on": True, "text": "a", "nan": np.nan}
        reward = float(action[0]) + self._luck
        return self._observe(), reward, False, self._steps == self._length, info

    def get_state(self):
        if "DIAL_ONCE" in os.environ:
            raise NotImplementedError  # so that the episode is lost with its worker
        return self._luck, self._steps

    def set_state(self, state):
        self._luck, self._steps = state

    def _observe(self):
        return np.array([self._luck, self._steps % 10], np.float32)


class Boiler(gymnasium.Env):
    """Three steps whose reward is the action less a seeded draught. It notes each in `diary`.

    It bursts if pushed above `bursts_above` in an episode whose draught is over a half.
    """

    instances_are_independent = True
    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, bursts_above=2, seeded=True, moves_to=None, name="fuel", render_mode=None):
        self._bursts_above, self._seeded, self._moves_to = bursts_above, seeded, moves_to
        self.render_mode, self._name = render_mode, name
        self.action_names, self.observation_names = [f"{name} valve"], [f"{name} draught"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self._seeded else 0)
        if self._moves_to:
            os.chdir(self._moves_to)
        self._draught, self._steps = self.np_random.uniform(size=1).astype(np.float32), 0
        return self._draught, {}

    def step(self, action):
        if diary := os.environ.get("BOILER_DIARY"):
            with open(diary, "a") as file:
                file.write(".")
            if os.path.getsize(diary) == int(os.environ.get("BOILER_DIES_AT", 0)):
                os.kill(os.getpid(), int(os.environ["BOILER_SIGNAL"]))
        self._steps += 1
        if action[0] > self._bursts_above and self._draught[0] > 0.5 and self._steps == 2:
            raise RuntimeError("the boiler burst")
        info = {self._name: float(action[0]) + 1, "warm": self._steps == 3}
        return self._draught, float(action[0] - self._draught[0]), False, self._steps == 3, info

    def render(self):
        return np.full((33, 47, 3), 60 * self._steps, np.uint8)


def full(observation):
    return [1.0]


def idle(observation, info):
    return [0.0]


def broken(observation):
    raise KeyError("no such sensor")


class Vandal(Observer):
    """Overwrites all that it is given, and disturbs the global generators."""

    def __init__(self):
        self.calls = {"step": 0, "episode": 0, "metrics": 0}

    def on_step(self, step):
        self._wreck("step", vars(step))

    def on_episode(self, episode):
        self._wreck("episode", vars(episode))

    def on_metrics(self, metrics):
        self._wreck("metrics", metrics)

    def _wreck(self, hook, values):
        self.calls[hook] += 1
        np.random.seed(random.getrandbits(32))
        pending = [values]
        while pending:
            value = pending.pop()
            if isinstance(value, np.ndarray):
                value[...] = 0
            elif isinstance(value, dict | list | tuple):
                pending += value.values() if isinstance(value, dict) else value
                getattr(value, "clear", tuple)()


class Raiser(Observer):
    def on_step(self, step):
        raise ZeroDivisionError("a bug in the hook")


def run_config(folder, **changes):
    options = {
        "env": ROOMS,
        "seed": RUN_SEED,
        "hidden_sizes": (8, 8),
        "batch_size": 8,
        "learning_rate": 0.01,
        "normalize_observations": True,
        "warmup_steps": 20,
        "train_steps": 60,
        "eval_interval": 5,
        "eval_episodes": 3,
        "export_interval": 20,
        "checkpoint_interval": 30,
        "replay_backend": "tf_uniform",
        "replay_capacity": 1000,
    }
    return TrainConfig(run_dir=str(folder), **options | changes)


def trained_run(tmp_path_factory):
    """Checkpoints at 0, 30 and 60, and exports at 20, 40 and 60. Tests must not change it."""
    if not _runs:
        _runs["sac"] = train(run_config(tmp_path_factory.mktemp("trained") / "run")).run_dir
    return _runs["sac"]


def logged_returns(run):
    records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {each["train_step"]: each["returns"] for each in records if each["event"] == "eval"}


def contents(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def python(*arguments, **variables):
    """A new interpreter that finds this module and the package."""
    path = os.pathsep.join([str(Path(__file__).parent), str(Path(__file__).parent.parent)])
    command, env = [sys.executable, *map(str, arguments)], {"PYTHONPATH": path, **variables}
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


def command_without_tensorflow(*arguments, **variables):
    """Runs the command line in a process where importing TensorFlow fails."""
    code = "import sys; sys.modules['tensorflow'] = None; import rl_service.cli.main as m; m.main()"
    return python("-c", code, *arguments, **variables)


def drawn_charts(monkeypatch):
    """Fills, by caption, with the axes of each chart that a report's shared sections draw."""
    from matplotlib.figure import Figure

    from rl_service.reports import charts, sections, worst_episode

    drawn = {}

    def chart(caption, draw, legend=()):
        draw(drawn.setdefault(caption, Figure().add_subplot()))
        return charts.Chart(caption, "", legend)

    for module in (sections, worst_episode):
        monkeypatch.setattr(module, "chart", chart)
    return drawn
