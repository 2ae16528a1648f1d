import json

import numpy as np
import pytest

from rl_service.envs.heater import PID, HeaterEnv, physics
from rl_service.envs.plant import Plant, Track
from rl_service.envs.spaces import Spaces


def play(env, pid, observation, steps):
    rows = []
    for _ in range(steps):
        observation, reward, _, truncated, info = env.step(pid(observation))
        assert observation in env.observation_space
        rows.append([*observation, reward, info["element"], truncated])
    return np.array(rows)


@pytest.mark.parametrize("flow", [4.0, 8.0])
def test_at_rest_the_water_carries_off_all_of_the_power(flow):
    now = physics.at_rest(20.0, flow, 12.0)
    for _ in range(600):
        now = physics.advance(now, 10_000, flow, 12.0)
    assert now.pipe[-1] == pytest.approx(12 + 10_000 / (flow / 60 * 4180))
    assert now.element == pytest.approx(physics.at_rest(now.pipe[-1], flow, 12.0).element)


def test_heat_that_has_not_left_yet_is_in_the_element_and_the_water():
    now = physics.advance(physics.at_rest(12.0, 6.0, 12.0), 30_000, 6.0, 12.0)
    water = physics.VESSEL_LITRES * (now.vessel - 12) + physics.PIPE_LITRES * (
        np.mean(now.pipe) - 12
    )
    assert physics.ELEMENT * (now.element - 12) + 4180 * water == pytest.approx(150_000)
    assert now.element > now.vessel > now.pipe[0] > now.pipe[-1] == 12


def test_snapshots_continue_bit_for_bit():
    env, pid = HeaterEnv(), PID()
    observation = play(env, pid, env.reset(seed=3)[0], 50)[-1, :5].astype(np.float32)
    states = json.loads(json.dumps([env.get_state(), pid.get_state()]))
    other_env, other_pid = HeaterEnv(), PID()
    other_env.set_state(states[0])
    other_pid.set_state(states[1])
    rest = play(env, pid, observation, 70)
    np.testing.assert_array_equal(play(other_env, other_pid, observation, 70), rest)
    assert rest[:, -1].tolist() == [0] * 69 + [1]
    np.testing.assert_array_equal(other_env.reset()[0], env.reset()[0])


def test_the_pid_beats_its_neighbours_and_keeps_the_element_cool():
    def score(pid):
        env, episodes = HeaterEnv(), []
        for seed in range(8):
            pid.reset()
            episodes.append(play(env, pid, env.reset(seed=seed)[0], 120))
        rows = np.concatenate(episodes)
        return rows[:, 5].sum(), rows[:, 6].max()

    tuned, hottest = score(PID())
    assert hottest < 230
    for name in ("gain", "integral_seconds", "derivative_seconds", "setpoint_weight"):
        for factor in (0.5, 2):
            assert score(PID(**{name: getattr(PID, name) * factor}))[0] < tuned


def test_the_pid_does_not_wind_up():
    pid = PID(derivative_seconds=0, setpoint_weight=1)
    assert pid(np.array([40, 40, 6, 12, 25])) == 25
    for _ in range(500):
        power = pid(np.array([10, 40, 6, 12, 100]))
    assert power == 100
    assert pid(np.array([40, 40, 6, 12, 100])) < 35


def test_the_preset_describes_the_heater():
    env = HeaterEnv()
    spaces = Spaces(env.observation_space, env.action_space)
    plant = Plant.bind("heater_plant", spaces, env.observation_names, env.action_names)
    assert (plant.period, plant.tracks) == (physics.STEP_SECONDS, (Track(0, 1),))
    assert all(plant.reading_units + plant.action_units)


@pytest.mark.parametrize("outlet", [-9999, 9999, np.nan])
def test_the_pid_leaves_a_failed_sensor_to_the_fallback_and_forgets_it(outlet):
    good, shaken, calm = np.float32([40, 45, 6, 12, 30]), PID(), PID()
    assert shaken(good) == calm(good)
    assert np.isnan(shaken(np.float32([outlet, *good[1:]])))
    assert shaken(good) == calm(good)
