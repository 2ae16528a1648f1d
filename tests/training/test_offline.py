"""Offline runs: what the logs' variation is found to be, and the defaults that follow from it."""

import logging

import gymnasium
import numpy as np
import pytest

import rl_service
from rl_service.cli.main import run_command
from rl_service.envs.heater import HeaterEnv
from rl_service.envs.plant import spaces_of
from rl_service.envs.spaces import CONTROLLER_ACTION, Spaces
from rl_service.errors import UsageError
from rl_service.policies.stages.screen import Screen
from rl_service.replay.log.folder import open_steps, write_steps
from rl_service.training.variation import measure_variation
from support.training_runs import newest, outcome, resume, train

PLANT = {
    "readings": {"level": {"tracks": "wanted", "valid": [-9, 9]}, "wanted": {}},
    "actions": {"valve": {"range": [0, 100]}},
}
SPACES = spaces_of(PLANT)
OFFLINE = {"collect_steps_per_iteration": 0, "replay_backend": "tf_uniform"}


class Leaky(gymnasium.Env):
    """A tank with an inflow that is not read, so that only integral action holds its level."""

    max_episode_steps = 200

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(-20, 20, (2,), np.float64)
        self.action_space = gymnasium.spaces.Box(-5, 105, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self._draw, self._level, self._step = np.random.default_rng(seed), 0.5, 0
        return self._observe(), {}

    def step(self, action):
        self._level += 0.2 * (action[0] / 100 + self._inflow - self._level)
        self._step += 1
        reward = -abs(self._level - self._wanted)
        return self._observe(), reward, False, self._step == self.max_episode_steps, {}

    def _observe(self):
        if self._step % 40 == 0:
            self._wanted, self._inflow = self._draw.uniform([0.35, -0.2], [0.65, 0.2])
        return np.array([self._level + self._draw.normal(0, 0.002), self._wanted])


class PI:
    def __init__(self):
        self._valve, self._error = 50.0, 0.0

    def __call__(self, observation):
        error = observation[1] - observation[0]
        self._valve = min(max(self._valve + 80 * (error - self._error) + 20 * error, 0), 100)
        self._error = error
        return [self._valve]


def on_off(observation):
    return [100.0 * (observation[0] < observation[1])]


def curved(observation):
    return [50 + 50 * np.tanh(4 * (observation[1] - observation[0]))]


def logged(folder, controller, noise=0.0, steps=3000, spaces=SPACES):
    """One unbroken episode, with a few failed readings."""
    env, draw, rows = Leaky(), np.random.default_rng(1), np.zeros(steps, spaces.step_dtype)
    observation, _ = env.reset(seed=0)
    for step, row in enumerate(rows):
        asked = controller(observation)
        action = np.clip(asked + draw.normal(0, noise, 1), 0, 100)
        row["step"], row["observation"], row["action"], row["discount"] = (
            step,
            observation,
            action,
            1,
        )
        observation, row["reward"], *_ = env.step(action)
        row["next_observation"] = observation
        if spaces.columns:
            row[CONTROLLER_ACTION] = asked
    rows["observation"][100::500, 0] = rows["next_observation"][99::500, 0] = -9999
    write_steps(folder, spaces, [rows])
    return str(folder)


@pytest.mark.parametrize(
    ("controller", "noise", "expected", "has_memory"),
    [(PI, 0, 0, True), (on_off, 0, 0, False), (curved, 0, 0, False), (curved, 8, 0.08, False)],
)
def test_only_what_no_law_explains_counts_as_variation(
    tmp_path, controller, noise, expected, has_memory
):
    steps = open_steps(logged(tmp_path / "log", PI() if controller is PI else controller, noise))
    found = measure_variation(steps, Screen(SPACES, (np.full(2, -9), np.full(2, 9))))
    assert found.shares == [pytest.approx(expected, abs=0.012)]
    assert found.has_memory == has_memory


@pytest.mark.slow
@pytest.mark.real_agent
def test_a_pids_log_gives_a_policy_as_good_with_no_simulator(tmp_path, caplog):
    options = OFFLINE | {"plant": PLANT, "starter_buffer": logged(tmp_path / "log", PI())}
    with caplog.at_level(logging.WARNING):
        result = resume(run := tmp_path / "run", **options, train_steps=2500)
    assert result.action_variation[0] < 1e-4 and resume(run) == result
    assert "valve varied by 0.00% of its range, so the logs say little" in caplog.text
    config = newest(run).parts["config"]
    assert (config["agent"], config["increments"], config["env"]) == ("imitate", True, "none")
    with pytest.raises(UsageError, match="Add --env"):
        rl_service.ExperimentEvaluator(run).evaluate(1)
    with pytest.raises(UsageError, match="would have only its own"):
        resume(run, collect_steps_per_iteration=1, allow_config_change=True)
    # One unbroken log cannot show where the PI starts, so a few episodes would measure luck.
    result = rl_service.ExperimentEvaluator(run, env=f"{__name__}:Leaky").evaluate(30, baseline=PI)
    assert result.mean_return > 1.05 * result.baseline.mean_return


@pytest.mark.real_agent
def test_imitation_takes_switches_and_resumes_exactly(tmp_path):
    spaces = Spaces(SPACES.observation.space, gymnasium.spaces.Discrete(2))
    rows, seen = np.zeros(400, spaces.step_dtype), np.random.default_rng(0).normal(size=(400, 2))
    rows["episode"], rows["observation"], rows["truncated"] = range(400), seen, True
    rows["action"] = seen[:, :1] > 0
    write_steps(tmp_path / "log", spaces, [rows])
    options = OFFLINE | {"starter_buffer": str(tmp_path / "log"), "agent": "imitate"}
    options |= {"learning_rate": 0.01, "log_interval": 0}
    resume(tmp_path / "a", **options, train_steps=100)
    for steps in (40, 100):
        resume(tmp_path / "b", **options, train_steps=steps)
    assert outcome(tmp_path / "a") == outcome(tmp_path / "b")
    assert rl_service.load_policy(tmp_path / "a")([[-0.5, 0], [0.5, 0]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("noise", "given", "weight"), [(0, {}, 100), (8, {}, 3.9), (0, {"bc_weight": 0}, 0)]
)
def test_an_agent_with_critics_keeps_closer_to_logs_that_varied_less(
    tmp_path, noise, given, weight
):
    buffer = logged(tmp_path / "log", curved, noise)
    train(tmp_path / "run", **OFFLINE, **given, env="none", plant=PLANT, starter_buffer=buffer)
    assert float(newest(tmp_path / "run").parts["config"]["bc_weight"]) == pytest.approx(
        weight, 0.2
    )


def test_refine_refuses_logs_that_never_left_the_controller(tmp_path):
    buffer = logged(tmp_path / "log", PI(), spaces=SPACES.with_columns({CONTROLLER_ACTION: 1}))
    options = OFFLINE | {"plant": PLANT, "starter_buffer": buffer, "controller": "external"}
    with pytest.raises(UsageError, match="could not tell a gain from a loss"):
        resume(tmp_path / "run", **options, agent="refine")
    assert not (tmp_path / "run").exists()
    resume(tmp_path / "run", **options, train_steps=50)
    action = rl_service.load_policy(tmp_path / "run")([0.4, 0.5], controller_action=[37])
    assert action == pytest.approx([37], abs=0.01)


def test_the_states_of_one_long_episode_are_those_of_a_step_at_a_time(tmp_path):
    from rl_service.agents.transitions import TransitionView
    from rl_service.envs.plant import Plant
    from rl_service.policies.stages.chain import Chain, spec_for
    from rl_service.replay.log.rows import find_windows

    (rows,) = (x.copy() for x in open_steps(logged(tmp_path / "log", PI(), steps=700)).chunks())
    rows["observation"][300:450, 0] = np.nan  # which the stages' state has to outlast
    spec = spec_for(rl_service.TrainConfig(history=3), Plant.bind(PLANT, SPACES))

    def items(size):
        view = TransitionView(Chain(SPACES, spec), gamma=0.9)
        parts = (rows[start : start + size] for start in range(0, len(rows), size))
        return np.concatenate([view.items(find_windows(part, 1)[0]) for part in parts])

    np.testing.assert_array_equal(items(len(rows)), items(1))


@pytest.fixture
def imported(tmp_path):
    """A heater's log, whose plant file has the set point first."""
    names = "setpoint", "outlet", "flow", "inlet", "last_power"
    plant = (
        f"readings: [{', '.join(names)}]\nactions: {{power: {{range: [0, 100], max_change: 9}}}}"
    )
    (tmp_path / "plant.yaml").write_text(plant)
    lines = [f"time,{','.join(names)},power,reward"]
    lines += [f"2026-01-13 10:00:{n:02},40,{n},5,12,30,{n},0" for n in range(60)]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    flags = [f"--input={tmp_path}/log.csv", f"--plant={tmp_path}/plant.yaml"]
    assert run_command(["import-replay", *flags, f"--output_dir={tmp_path}/log"]) == 0
    return OFFLINE | {"starter_buffer": f"{tmp_path}/log", "agent": "ddpg", "train_steps": 2}


def test_logs_bring_their_plant_file_and_names_in_another_order_are_refused(tmp_path, imported):
    resume(run := tmp_path / "run", **imported)
    assert rl_service.load_policy(run).actor.chain.spec["guard"]["max_change"] == [9]
    with pytest.raises(
        UsageError, match=r"'setpoint' is reading 0 of .*reading 1 of the simulator"
    ):
        rl_service.ExperimentEvaluator(run, env="rl_service/Heater-v0").evaluate(1)
    with pytest.raises(UsageError, match="'outlet' is reading 0 of this run"):
        resume(tmp_path / "other", **imported, plant={"readings": HeaterEnv.observation_names})


def test_logs_with_no_valid_reading_are_refused(tmp_path, imported):
    readings = [{"setpoint": {"valid": [273, 373]}}, "outlet", "flow", "inlet", "last_power"]
    with pytest.raises(UsageError, match=r"59 of the 59 steps.*'setpoint' is 40"):
        resume(tmp_path / "run", **imported, plant={"readings": readings})
