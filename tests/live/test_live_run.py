"""`LiveRun`: who acts, what is stored, and what comes through a kill or a failure."""

import asyncio
import datetime
import shutil
import signal
import threading

import numpy as np
import pandas as pd
import pytest

from rl_service import LiveRun, TrainConfig, load_policy
from rl_service.errors import UsageError
from rl_service.reports.curves import read_curve
from rl_service.storage.journal_format import read_records
from rl_service.training.inspection import describe_report, inspect_run
from support import training_learner
from support.live_plant import (
    MAX_CHANGE,
    OPTIONS,
    PERIOD,
    PLANT,
    Tank,
    control,
    disk_full,
    live_run,
)
from support.training_runs import BACKENDS, ENVS, metrics, newest, resume, rows, train


def sources(decisions):
    return {decision.source for decision in decisions}


def as_a_kill_leaves_it(live, run_dir):
    """A copy, made while the other thread is between two turns."""
    with live._background._working:
        return shutil.copytree(run_dir, run_dir.with_name("killed"), ignore=lambda *_: [".lease"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_shadow_then_learning_then_fixed(run_dir, backend):
    tank = Tank()
    with live_run(run_dir, "shadow", replay_backend=backend) as live:
        untouched = inspect_run(run_dir)["digests"]["agent"]
        shadow = tank.poll(live, 111)
        assert tank.check(rows(run_dir)) == list(range(110))  # while it is live
    assert sources(shadow) == {"controller"}
    stored = rows(run_dir)
    assert (stored["action"] == stored["controller_action"]).all()
    assert stored["proposed_action"].tolist() == [each.proposed.tolist() for each in shadow[:-1]]
    assert inspect_run(run_dir)["digests"]["agent"] == untouched

    with live_run(run_dir, "learning", replay_backend=backend) as live:
        learning = tank.poll(live, 65)
        live.catch_up()
        report = inspect_run(run_dir)
        assert (report["state"], report["train_step"]) == ("running", 40)
        assert "Of those, learning 60 of 60" in describe_report(report)
        assert load_policy(run_dir).train_step == 40
        assert read_curve(run_dir).steps.tolist() == [100]
    assert sources(learning) == {"policy"}
    assert [each.reason for each in learning] == ["it explores"] * 60 + ["the budget is spent"] * 5
    learned = inspect_run(run_dir, verify=True)
    assert (learned["state"], learned["damage"]) == ("finished", [])

    with live_run(run_dir, "fixed", replay_backend=backend) as live:
        tank.level = 70.0  # which a normaliser would follow
        tank.poll(live, 30)
    assert inspect_run(run_dir)["digests"]["agent"] == learned["digests"]["agent"]
    stored = rows(run_dir)
    assert len(tank.check(stored)) == 110 + 64 + 29
    assert np.abs(np.diff(list(tank.received.values()))).max() <= MAX_CHANGE


def test_the_budget_can_be_raised_and_steps_in_shadow_spend_none_of_it(run_dir):
    tank = Tank()
    for mode, budget, steps in (("shadow", 30, 50), ("learning", 30, 26), ("learning", 40, 20)):
        with live_run(run_dir, mode, env_steps=budget) as live:
            decisions = tank.poll(live, steps)
    assert sum(each.reason == "it explores" for each in decisions) == 15
    assert inspect_run(run_dir)["train_step"] == 20


def test_a_plant_that_is_left_to_its_controller_or_in_manual_spends_no_budget(run_dir):
    tank = Tank()
    with live_run(run_dir, "learning") as live:
        for _ in range(70):
            tank.poll(live, override=control([tank.level])[0])
        tank.poll(live, 70, override=tank.valve)
        assert tank.poll(live)[0].reason == "it explores"
    assert inspect_run(run_dir)["live"]["only_recorded"] == 140


def test_what_goes_wrong_on_a_plant(run_dir, said):
    tank = Tank()
    with live_run(run_dir, "learning", env_steps=500) as live:
        tank.poll(live, 25)

        tank.poll(live, 2, override=90.0)
        assert abs(tank.poll(live)[0].action - 90) <= MAX_CHANGE

        for dead in (None, "Bad", -9999, float("inf")):
            (decision,) = tank.poll(live, readings={"tick": tank.tick, "level": dead, "other": 1})
            assert (decision.source, decision.proposed) == ("fallback", None)
            assert "the reading 'level' is" in decision.reason
        (held,) = tank.poll(live, controller_action=[None])
        assert (held.source, held.action) == ("fallback", decision.action)

        tank.poll(live, reward=None)
        tank.poll(live, reward=float("nan"))
        assert "A step has no reward" in said.text

        (over,) = tank.poll(live, info={"heat": 2.0})
        assert over.reason == "it does not explore while the limit on 'heat' is broken, at 2"
        assert "may be broken" in tank.poll(live, info={})[0].reason

        joined = list(range(tank.tick - 1))
        for cut in ("gap", "back", "unknown", "ended"):
            tank.tick += 5 * (cut == "gap")
            if cut == "ended":
                live.end_episode()
            late = {"back": {"time": (tank.tick - 2) * PERIOD}, "unknown": {"applied": [None]}}
            tank.poll(live, **late.get(cut, {}))
            joined += [] if cut == "back" else [tank.tick - 1]
            tank.poll(live, 2)
            joined += [tank.tick - 2]

        for mistake, words in (
            ({"readings": [1.0]}, "readings has 1 value"),
            ({"readings": {"level": 1.0}}, "lacks 'tick'"),
            ({"applied": [1, 2]}, "applied has 2"),
            ({"time": "noon"}, "must be seconds"),
        ):
            with pytest.raises(UsageError, match=words):
                tank.poll(live, **mistake)
    with pytest.raises(UsageError, match="closed"):
        tank.poll(live)

    stored = rows(run_dir)
    assert tank.check(stored) == joined
    assert np.isnan(stored["proposed_action"][:, 0]).nonzero()[0].tolist() == [28, 29, 30, 31, 32]
    assert np.isnan(stored["reward"]).nonzero()[0].tolist() == [32, 33]
    # Two overrides, five steps of the fallback, the one before those, and no reward and no heat.
    assert inspect_run(run_dir)["live"]["only_recorded"] == 10
    assert np.isfinite(newest(run_dir).parts["normalizer"]["mean"]).all()


def test_the_first_step_after_a_gap_keeps_the_rate_from_where_the_valve_is(run_dir):
    with live_run(run_dir, "shadow") as live:

        def act(time, controller, **more):
            return live.act([50, 0], controller_action=[controller], time=time, **more).action

        assert act(0, 20) == 20
        live.end_episode()
        assert act(PERIOD, 80) == pytest.approx(20 + MAX_CHANGE, abs=1e-3)  # no step was missed
        assert act(1000, 80) == 80  # the controller has had the plant
        assert act(2000, 80, applied=[40]) == pytest.approx(40 + MAX_CHANGE, abs=1e-3)
    with live_run(run_dir, "shadow") as live:
        assert act(2000 + PERIOD, 80) == pytest.approx(40 + 2 * MAX_CHANGE, abs=1e-3)


def test_a_failed_read_back_moves_no_actuator_and_a_series_goes_by_its_labels(run_dir):
    tank = Tank()
    with live_run(run_dir, "shadow") as live:
        tank.poll(live, 3)
        for code in (-9999, 32767):
            before, (decision,) = tank.valve, tank.poll(live, applied=[code])
            assert abs(decision.action.item() - before) <= MAX_CHANGE
        tank.poll(live, readings=pd.Series({"tick": tank.tick, "level": 47.0}))
    assert tank.check(rows(run_dir)) == [0, 1, 4]


def test_a_policy_starts_on_the_plant_under_tighter_guards_than_it_knew(tmp_path, run_dir):
    train(tmp_path / "source", env="Pendulum-v1")
    given = dict.fromkeys(OPTIONS) | {"replay_backend": "tf_uniform"}
    given |= {
        "init_from": str(tmp_path / "source"),
        "plant": {"actions": {"u": {"max_change": 0.01}}},
    }
    for _ in range(2):
        with live_run(run_dir, "fixed", **given) as live:
            assert live.act([1, 0, 0], applied=[1.9]).action == pytest.approx(1.89, abs=1e-4)


def test_a_kill_loses_no_step_and_the_restart_learns_what_was_owed(run_dir):
    tank = Tank()
    with live_run(run_dir, "learning", checkpoint_interval=17) as live:
        last = tank.poll(live, 46)[-1]
        killed = as_a_kill_leaves_it(live, run_dir)
    assert tank.check(rows(killed)) == list(range(45))
    assert inspect_run(killed)["state"] == "interrupted"
    load_policy(killed)  # which is not refused

    with live_run(killed, "fixed", checkpoint_interval=17) as live:
        assert newest(killed).parts["live"]["note"]["action"] == last.action
        tank.poll(live, 3)
    assert tank.check(rows(killed)) == [*range(45), 46, 47]
    assert inspect_run(killed)["train_step"] == 25
    assert inspect_run(killed)["digests"]["agent"] == inspect_run(run_dir)["digests"]["agent"]


@pytest.mark.parametrize("room", [0, 1500], ids=["at once", "within a record"])
def test_a_full_disk_gives_the_controller_the_plant_and_loses_nothing(run_dir, room):
    tank = Tank()
    with live_run(run_dir, "learning", env_steps=500) as live:
        tank.poll(live, 31)
        live.catch_up()
        with disk_full(room):
            during = tank.poll(live, 110)[10:]
            live.catch_up()
            live.end_episode()
        assert sources(during) == {"controller"}
        assert all("cannot be saved: File too large" in each.reason for each in during)
        live.catch_up()
        assert sources(tank.poll(live, 15)) == {"policy"}
        killed = as_a_kill_leaves_it(live, run_dir)
    for folder in (killed, run_dir):
        assert tank.check(rows(folder)) == [*range(140), *range(141, 155)]
        assert inspect_run(folder, verify=True)["damage"] == []
    assert len(metrics(run_dir, "episode")) == 1


@pytest.mark.parametrize("failure", ["diverged", "failed"])
def test_when_learning_fails_the_controller_acts_and_steps_are_kept(run_dir, monkeypatch, failure):
    tank, update = Tank(), training_learner._update
    with live_run(run_dir, "learning") as live:
        tank.poll(live, 34)
        live.catch_up()
        with monkeypatch.context() as patch:
            if failure == "diverged":
                ruined = lambda *given: (np.float32("nan"), *update(*given)[1:])  # noqa: E731
                patch.setattr(training_learner, "_update", ruined)
            else:
                patch.setattr(training_learner, "_update", lambda *_: 1 / 0)
            tank.poll(live)
            live.catch_up()
        after = tank.poll(live, 5)
    assert sources(after) == {"controller"}
    assert f"learning has {failure}" in after[0].reason
    assert tank.check(rows(run_dir)) == list(range(39))
    with live_run(run_dir, "learning") as live:
        assert sources(tank.poll(live, 3)) == {"policy"}


def test_old_journal_files_go_although_nothing_is_learned(run_dir):
    tank = Tank()
    with live_run(run_dir, "learning") as live:
        tank.poll(live, 62)
        for _ in range(6):
            live.catch_up()
            with live._background._working:
                live._run.save()
            tank.poll(live, 2)
    marks = {"file": 0, "taken": []}
    assert read_records(run_dir / "journal", marks).steps <= 6


@pytest.mark.parametrize("within", ["os.pwrite", "rl_service.live.deciding.Decider.choose"])
def test_a_ctrl_c_within_a_call_joins_no_steps(run_dir, monkeypatch, within):
    def interrupt(*_):
        raise KeyboardInterrupt

    tank = Tank()
    with live_run(run_dir, "shadow") as live:
        for _ in range(2):  # at an episode's first call, and at a later one
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr(within, interrupt)
                tank.poll(live)
            tank.tick += 1
            tank.poll(live, 3)
    assert tank.check(rows(run_dir)) == [1, 2, 5, 6]
    assert rows(run_dir)["truncated"].tolist() == [False, True, False, True]


class Flaky:
    """A controller with a memory, which a bad reading ruins."""

    def reset(self):
        self.total = 0.0

    def __call__(self, observation, info):
        if info.get("fail"):
            raise OSError("no licence")
        self.total += observation[0]
        return [self.total]


def test_a_coded_controller_comes_back_after_it_has_failed(run_dir):
    plant = PLANT | {"actions": {"valve": {"range": [0, 100]}}, "limits": {}}
    with live_run(run_dir, "shadow", controller=f"{__name__}:Flaky", plant=plant) as live:
        assert live.act([None, 0], time=0).action is None
        steps = [(3, {}), (4, {}), (None, {}), (5, {}), (1, {"fail": True}), (2, {})]
        decisions = [
            live.act([level, 0], info=info, time=PERIOD * tick)
            for tick, (level, info) in enumerate(steps, 1)
        ]
    assert [each.action.item() for each in decisions] == [3, 7, 7, 5, 5, 2]
    assert "no licence" in decisions[4].reason


def test_a_schedule_goes_by_the_time_of_the_call(run_dir):
    window = {"days": "mon-fri", "from": "06:00", "to": "18:00", "action": [70]}
    schedule = {
        "default": [10],
        "windows": [window],
        "start": "2024-01-15 00:00",
        "step_minutes": 5,
    }
    plant = {key: value for key, value in PLANT.items() if key != "period"}
    plant["actions"] = {"valve": {"range": [0, 100]}}
    with live_run(run_dir, "shadow", controller=schedule, plant=plant) as live:
        monday = datetime.datetime(2024, 1, 15, 5, 58)
        times = [monday + datetime.timedelta(minutes=minutes) for minutes in (0, 1, 2, 9, 10)]
        assert [live.act([1, 1], time=each).action for each in times] == [10, 10, 70, 70, 70]
    assert rows(run_dir)["episode"].tolist() == [0, 0, 1]  # with no period, by the usual interval


def test_it_takes_up_a_simulator_s_policy_with_its_options(tmp_path, run_dir):
    source = tmp_path / "source"
    train(source, env="Pendulum-v1", history=2)
    policy, readings = load_policy(source), [[1.0, 0.0, 0.5], [0.6, 0.8, -1.0]]
    given = dict.fromkeys(OPTIONS) | {"replay_backend": "tf_uniform", "init_from": str(source)}
    given["controller"] = "external"  # which the policy knows nothing of
    with live_run(run_dir, "shadow", **given) as live:
        decision = live.act(readings[0], controller_action=[1.5])
        assert (decision.source, decision.action) == ("controller", 1.5)
        assert decision.proposed == policy(readings[0])
    policy.reset()
    with live_run(run_dir, "fixed", **given) as live:
        for each in readings:
            assert live.act(each, reward=0).action == policy(each)
    with pytest.raises(UsageError, match="no live run"), live_run(source, "fixed", **given):
        pass
    with pytest.raises(UsageError, match="LiveRun"):
        resume(run_dir, collect_steps_per_iteration=0, train_steps=5, allow_config_change=True)
    with pytest.raises(UsageError, match="no controller"), live_run(run_dir, "fixed", 0.5, **given):
        pass


def test_a_correction_that_fell_back_stays_off_the_plant(tmp_path, run_dir, monkeypatch):
    source, tank = tmp_path / "source", Tank()
    with monkeypatch.context() as patch:
        patch.setattr("rl_service.agents.ddpg.DdpgAgent.expected_gain", lambda _: -1.0)
        with live_run(source, "learning") as live:
            tank.poll(live, 61)
            live.catch_up()
            assert tank.poll(live)[0].reason == "the correction has shown no gain"

    def correction(mode, strength=None, **options):
        with live_run(run_dir, mode, strength, init_from=str(source), **options) as live:
            decision = live.act([50, 30], controller_action=[50], applied=[50], info={"heat": 2})
        return decision.source, decision.action.item() - 50

    assert correction("fixed") == ("controller", 0)
    assert load_policy(run_dir).fell_back
    whole, half = correction("fixed", 1), correction("fixed", 0.01)
    assert whole[0] == "policy" and 0 < abs(half[1]) < abs(whole[1])
    policy = load_policy(source, strength=0.01)
    assert half[1] == policy([50, 30], controller_action=[50]).item() - 50
    assert correction("learning") == ("policy", 0)  # it begins again from the controller


def test_it_leaves_the_host_s_signals_alone_and_works_from_any_thread(run_dir):
    handlers = [signal.getsignal(number) for number in signal.Signals]

    async def host():
        with live_run(run_dir, "learning") as live:
            assert [signal.getsignal(n) for n in signal.Signals if n != signal.SIGINT] == [
                x for n, x in zip(signal.Signals, handlers, strict=True) if n != signal.SIGINT
            ]
            tank = Tank()
            tank.poll(live, 15)
            await asyncio.to_thread(tank.poll, live, 15)
            await asyncio.to_thread(live.close)

    asyncio.run(host())
    assert inspect_run(run_dir)["train_step"] == 9
    assert not any(each.name == "rl-service live" for each in threading.enumerate())


@pytest.mark.parametrize(
    ("options", "arguments", "words"),
    [
        ({}, ["learn"], "Did you mean"),
        ({}, ["fixed", 2], "from 0 to 1"),
        ({"env": f"{ENVS}:Snapshotting"}, [], "cannot take env"),
        ({"num_envs": 2}, [], "cannot take num_envs"),
        ({"journal": False}, [], "cannot take journal"),
        ({"plant": None}, [], "a plant file has to list"),
        ({"controller": "no.such:thing"}, [], "no.such"),
    ],
)
def test_a_refusal_writes_nothing(run_dir, options, arguments, words):
    with pytest.raises(UsageError, match=words), training_learner.standing_in():
        LiveRun(TrainConfig(run_dir=run_dir, **OPTIONS | options), *arguments)
    assert not run_dir.exists()


@pytest.mark.parametrize("agent", ["sac", pytest.param("refine", marks=pytest.mark.slow)])
def test_compiling_ahead_leaves_no_trace(run_dir, agent):
    options = {"agent": agent, "exploration_noise": None}
    with live_run(run_dir, "shadow", **options):
        before = inspect_run(run_dir)["digests"]["agent"]
    with live_run(run_dir, "learning", **options) as live:
        assert inspect_run(run_dir)["digests"]["agent"] == before
        assert sources(Tank().poll(live, 30)) == {"policy"}
    assert inspect_run(run_dir)["train_step"] == 9
