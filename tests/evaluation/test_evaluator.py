import json
import shutil
import signal
import threading

import numpy as np
import pytest

import verdict_kit as kit
from rl_service import ExperimentEvaluator, load_policy, train
from rl_service.cli.main import run_command
from rl_service.episodes.files import read_episodes
from rl_service.errors import DamageError, RunError, UsageError
from rl_service.evaluation import rollouts, runner
from rl_service.training.inspection import inspect_run


@pytest.fixture
def run(tmp_path_factory):
    return kit.trained_run(tmp_path_factory)


def evaluate(policy, checkpoint="latest", env=None, env_kwargs=None, num_envs=1, **options):
    where = {"env": env, "env_kwargs": env_kwargs, "num_envs": num_envs}
    with ExperimentEvaluator(policy, checkpoint, **where) as scorer:
        return scorer.evaluate(**options)


def constant(value):
    return lambda observation: [value]


def test_the_best_checkpoint_repeats_the_logged_returns_without_tensorflow(run):
    flags = f"--run_dir={run}", "--checkpoint=best", f"--seed={kit.RUN_SEED}", "--episodes=3"
    done = kit.command_without_tensorflow("evaluate", *flags, "--baseline=random", "--json")
    assert done.returncode == 0, done.stderr
    result, logged = json.loads(done.stdout), kit.logged_returns(run)
    best_step = max(logged, key=lambda step: np.mean(logged[step]))
    assert (result["train_step"], result["returns"]) == (best_step, logged[best_step])
    gain = result["mean_return"] - result["baseline"]["mean_return"]
    assert result["difference"]["mean"] == pytest.approx(gain)


@pytest.mark.parametrize("step", [20, 30, 40, 60])
def test_a_step_is_taken_from_a_checkpoint_or_else_an_export(run, step):
    result = evaluate(run, step, episodes=3, seed=kit.RUN_SEED)
    assert (result.train_step, result.returns) == (step, kit.logged_returns(run)[step])


def test_a_run_is_named_as_it_was_given(run, monkeypatch):
    monkeypatch.chdir(run.parent)
    assert evaluate("run", episodes=1).to_json()["policy"] == "run"


def test_a_step_that_is_gone_lists_what_there_is(run):
    with pytest.raises(UsageError, match="checkpoints at 0, 30, 60; policy exports at 20, 40, 60"):
        evaluate(run, 31)


def test_the_default_seed_gives_unseen_episodes_whatever_the_runs_seed(run, monkeypatch):
    seen = evaluate(run, episodes=3, seed=kit.RUN_SEED).to_json()["episode_seeds"]
    assert not set(seen) & set(evaluate(run).to_json()["episode_seeds"])
    monkeypatch.setattr(runner, "DEFAULT_SEED", kit.RUN_SEED)
    assert not set(seen) & set(evaluate(run).to_json()["episode_seeds"])


def test_a_damaged_checkpoint_is_never_evaluated(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    for name in ("actor.safetensors", "variables.data-00000-of-00001"):
        path = max(copy.glob(f"checkpoints/*/{name}"), default=None)
        path = path or next(copy.glob(f"policies/checkpoints/*20/variables/{name}"))
        path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(UsageError, match="not its result"):
        load_policy(copy)
    assert load_policy(copy, "latest").train_step == 30
    with pytest.raises(DamageError, match="policy_checkpoint_0000000020"):
        load_policy(copy, 20)


def test_policy_and_baseline_meet_the_same_episodes_and_keep_their_own_files(tmp_path):
    out = tmp_path / "new" / "verdict"
    result = evaluate(
        constant(1), env=kit.DIAL, baseline=constant(0.25), episodes=6, output_dir=out
    )
    assert result.difference.ci95 == pytest.approx((3, 3))
    assert result.verdict == "better" and result.board.is_paired
    assert np.std(result.returns) > 10

    files = {"results.json", "report.html", "policy_episodes.msgpack", "baseline_episodes.msgpack"}
    assert {path.name for path in out.iterdir()} == files | {".baseline"}
    assert [path.name for path in tmp_path.iterdir()] == ["new"]
    saved = json.loads((out / "results.json").read_text())
    assert saved == json.loads(json.dumps(result.to_json()))
    for role, figures, action in (("policy", saved, 1), ("baseline", saved["baseline"], 0.25)):
        episodes = list(read_episodes(out / f"{role}_episodes.msgpack"))
        assert [each.seed for each in episodes] == saved["episode_seeds"]
        assert all((each.actions == action).all() and each.done for each in episodes)
        returns = [each.rewards.sum() for each in episodes]
        assert figures["returns"] == pytest.approx(returns)
        expected = np.mean(returns), np.std(returns, ddof=1), min(returns), max(returns)
        stated = [figures[f"{name}_return"] for name in ("mean", "std", "min", "max")]
        assert stated == pytest.approx(expected)
        assert figures["episode_info"]["zone.cold"]["sum"] == [4] * 6
        assert figures["episode_info"]["on"]["last"] == [1] * 6
        assert figures["info"]["kwh"] == {"sum": 10, "mean": 2.5, "last": 2.5}
        assert figures["info"]["on"] == {"sum": 4, "mean": 1, "last": 1}
        assert figures["mean_length"] == 4


@pytest.mark.parametrize(
    ("action", "episodes", "sentence"),
    [
        (1, 6, "is better than"),
        (-1, 6, "is worse than"),
        (0, 6, "includes zero"),
        (1, 5, "takes 6 episodes"),
        (1, 1, "takes 6 episodes"),
    ],
)
def test_the_table_ends_in_a_verdict_that_the_data_supports(action, episodes, sentence):
    result = evaluate(constant(action), env=kit.DIAL, baseline=constant(0), episodes=episodes)
    assert sentence in str(result).splitlines()[-1]
    json.dumps(result.to_json(), allow_nan=False)


def test_an_environment_that_ignores_its_seed_is_reported():
    options = {"env": kit.DIAL, "env_kwargs": {"obeys_seed": False}, "baseline": "random"}
    difference = evaluate(constant(2), **options).to_json()["difference"]
    assert (difference["same_starts"], difference["ci95"]) == (False, None)
    assert difference["verdict"] == "inconclusive"


def test_the_number_of_environments_changes_nothing(run):
    assert evaluate(run, num_envs=3).to_json() == evaluate(run).to_json()


def test_an_episode_lost_with_its_worker_is_run_again_and_recorded_once(tmp_path):
    flags = "--policy=random", f"--env={kit.DIAL}", "--episodes=3", "--worker_type=process"
    cue = {"DIAL_CUE": f"7:{int(signal.SIGKILL)}", "DIAL_ONCE": str(tmp_path / "killed")}
    done = kit.command_without_tensorflow("evaluate", *flags, f"--output_dir={tmp_path}", **cue)
    assert (tmp_path / "killed").exists() and done.returncode == 0, done.stderr
    undisturbed = evaluate("random", env=kit.DIAL, episodes=3).to_json()
    assert json.loads((tmp_path / "results.json").read_text()) == undisturbed
    assert [len(each) for each in read_episodes(tmp_path / "policy_episodes.msgpack")] == [4] * 3


def test_endless_episodes_can_be_cut_off():
    result = evaluate("random", env=kit.DIAL, env_kwargs={"length": 0}, max_episode_steps=9)
    assert set(result.lengths) == {9}


def test_an_evaluation_is_never_endless(monkeypatch, said):
    monkeypatch.setattr(rollouts, "LONGEST_EPISODE", 12)
    endless = {"env": kit.DIAL, "env_kwargs": {"length": 0}, "episodes": 2}
    assert evaluate("random", **endless).lengths == [12, 12]
    assert "--max_episode_steps" in said.text
    assert evaluate("random", **endless, max_episode_steps=15).lengths == [15, 15]


def test_the_building_is_plotted_with_its_action_names_and_its_clock(tmp_path, monkeypatch):
    options = {"env": "rl_service/Building-v0", "env_kwargs": {"days": 1}, "episodes": 1}
    drawn = kit.drawn_charts(monkeypatch)
    evaluate("building_schedule", baseline="random", output_dir=tmp_path, **options)
    water, air = drawn["supply water (K)"], drawn["supply air (K)"]
    assert water.get_xlabel().startswith("Hours since")
    assert [line.get_xdata()[-1] for line in air.lines] == pytest.approx([24 - 5 / 60] * 2)


def test_observers_cannot_change_an_evaluation(run):
    vandal = kit.Vandal()
    watched = evaluate(run, episodes=3, baseline="random", observers=[kit.Raiser(), vandal])
    assert watched.to_json() == evaluate(run, episodes=3, baseline="random").to_json()
    assert vandal.calls == {"step": 15, "episode": 3, "metrics": 1}


@pytest.mark.slow
def test_a_run_that_is_observed_pruned_and_evaluated_while_it_trains_is_unchanged(run, tmp_path):
    live, vandal, logged = tmp_path / "live", kit.Vandal(), kit.logged_returns(run)
    config = kit.run_config(live, checkpoint_interval=5, export_interval=5, keep_checkpoints=1)
    trainer = threading.Thread(target=train, args=(config, [kit.Raiser(), vandal]))
    trainer.start()
    seen = {"run": [], "exports": []}
    try:
        # The environment's private global generators are per process, so no episodes run here.
        while trainer.is_alive():
            if any(live.glob("checkpoints/[0-9]*")):
                seen["run"].append(load_policy(live))
            if (live / "policies" / "collect_policy").exists():
                seen["exports"].append(load_policy(live / "policies"))
            trainer.join(0.02)
    finally:
        trainer.join()
    assert min(vandal.calls.values()) > 0
    assert inspect_run(live)["digests"] == inspect_run(run)["digests"]
    assert kit.logged_returns(live) == logged
    for policies in seen.values():
        by_step = {policy.train_step: policy for policy in policies if policy.train_step}
        assert min(by_step) < 60  # and so pruned by now
        for step, policy in by_step.items():
            result = evaluate(policy, env=kit.ROOMS, episodes=3, seed=kit.RUN_SEED)
            assert result.returns == pytest.approx(logged[step], abs=1e-4)


@pytest.mark.parametrize(
    ("event", "status"), [("raise", 1), (int(signal.SIGINT), 130), (int(signal.SIGTERM), 143)]
)
def test_an_evaluation_cut_short_leaves_the_earlier_one_whole(tmp_path, monkeypatch, event, status):
    (tmp_path / "results.json").write_text('{"format_version": 1, "returns": [1]}')
    before = kit.contents(tmp_path)
    monkeypatch.setenv("DIAL_CUE", f"6:{event}")
    flags = "--policy=random", f"--env={kit.DIAL}", f"--output_dir={tmp_path}"
    assert run_command(["evaluate", *flags]) == status
    assert {k: v for k, v in kit.contents(tmp_path).items() if k[0] != "."} == before


def test_an_action_that_is_not_finite_stops_the_evaluation():
    with pytest.raises(RunError, match="at step 1 of episode 0"):
        evaluate(constant(np.nan), env=kit.DIAL)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "either --run_dir"),
        ("--run_dir=RUN --policy=random", "either --run_dir"),
        ("--run_dir=absent", "no folder absent"),
        ("--run_dir=.", "neither greedy_policy/ nor policy/"),
        ("--policy=random", "Add --env"),
        ("--policy=randon --env=Pendulum-v1", "Did you mean 'random'"),
        ("--policy=random --env=Pendulum-v1 --checkpoint=best", "no checkpoint best"),
        ("--run_dir=RUN --checkpoint=bets", "Did you mean 'best'"),
        ("--run_dir=RUN --env=Pendulum-v1", "was trained on the observation space"),
        ("--run_dir=RUN --episodes=0", "at least 1"),
        ("--run_dir=RUN --episodes=1e12", "at most 100"),
        ("--run_dir=RUN --reuse_baseline", "Add --baseline"),
        ("--run_dir=RUN --fault_reward=-1", "Add --max_env_faults"),
        ("--run_dir=RUN --video", "does not render"),
        ("--run_dir=RUN --baseline=verdict_kit:absent", "has no 'absent'"),
        ("--run_dir=RUN --baseline=verdict_kit:broken", "The baseline cannot act"),
        ("--run_dir=RUN --baseline=building_schedule", "outside the environment's range"),
        ("--run_dir=RUN --baseline=clockless.yaml", "takes its clock"),
        ("--run_dir=RUN --worker_type=ray", "Add --ray_address"),
        ("--run_dir=RUN --output_dir=clockless.yaml", "Cannot write in"),
        ("--run_dir=RUN --output_dir=.", "was not written by evaluate"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(
    run, tmp_path, monkeypatch, caplog, flags, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clockless.yaml").write_text("default: [290, 0]")
    (tmp_path / "results.json").write_text("[]")
    before = kit.contents(tmp_path)
    flags = [flag.replace("RUN", str(run)) for flag in flags.split()]
    assert run_command(["evaluate", "--output_dir=out/deep", *flags]) == 2
    assert message in caplog.text
    assert kit.contents(tmp_path) == before


def test_a_schedule_gives_the_same_verdict_however_it_was_saved(tmp_path):
    text = "start: 2024-01-15 18:00\nstep_minutes: 30\ndefault: 0\nwindows:\n"
    text += "- {days: monday, from: 19:00, to: 01:00, action: 1.5}\n"
    for data in (text.encode(), text.upper().replace("\n", "\r\n").encode("utf-8-sig")):
        (tmp_path / "plan.yaml").write_bytes(data)
        result = evaluate(tmp_path / "plan.yaml", env=kit.DIAL, baseline=constant(0), episodes=2)
        assert result.difference.mean == pytest.approx(3)
