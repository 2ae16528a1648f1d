"""Switches, hidden state, awkward units and keys, and an agent of one's own, from end to end."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from rl_service import ExperimentEvaluator, TrainConfig, load_policy
from rl_service.config.agents import AGENTS
from rl_service.envs.spaces import Spaces
from rl_service.errors import RunError, UsageError
from rl_service.training.exports import PolicyExports
from rl_service.training.planning import check_fit
from support import puzzles
from support.exports import assert_exports_act_as_the_policy
from support.training_runs import REVERB, metrics, newest, outcome, resume, train, train_and_stop

pytestmark = pytest.mark.real_agent
slow = pytest.mark.slow
LEARNING = {"hidden_sizes": [32, 32], "batch_size": 64, "warmup_steps": 100, "gamma": 0.1}
LEARNING |= {"log_interval": 0, "checkpoint_interval": 0, "learning_rate": 0.003, "n_step": 1}


@pytest.mark.parametrize("agent", ["sac", pytest.param("frugal", marks=slow)])
def test_every_kind_of_switch_is_learned_beside_a_set_point(run_dir, agent):
    options = {"agent": agent, "initial_temperature": 0.05, "train_steps": 900}
    train(run_dir, env="support.puzzles:Panel", **LEARNING | options)
    for sign in (-1, 1):
        action = puzzles.Panel.flatten(load_policy(run_dir)(np.float32([sign])))
        assert action[:-1].tolist() == puzzles.Panel.wanted(sign)[:-1].tolist()
        assert action[-1] == pytest.approx(puzzles.Panel.wanted(sign)[-1], abs=1.5)
    assert metrics(run_dir, "episode")[-1]["info"]["hit"].keys() == {"sum", "mean", "last"}


@pytest.mark.slow
def test_switches_history_and_norms_resume_exactly_and_reach_every_export(tmp_path, run_dir):
    options = {"env": "support.puzzles:Panel", "agent": "frugal", "history": 3, "train_steps": 40}
    options |= {"replay_capacity": 15, "learning_rate": 0.02, "activation": "silu"}
    options |= {"imagined_share": 0.75, "updates_per_iteration": 2}
    train_and_stop(run_dir, 33, **options)
    resume(run_dir, export=True)
    train(tmp_path / "twin", **options)
    assert outcome(run_dir) == outcome(tmp_path / "twin")
    interface = assert_exports_act_as_the_policy(run_dir, puzzles.Panel())
    assert interface["inputs"][0]["labels"] == ["cue"]
    assert [port["low"] for port in interface["outputs"][:4]] == [[0, 0], [1, -1], [5], [10]]
    with ExperimentEvaluator(run_dir) as evaluator:
        result = evaluator.evaluate(3, baseline=run_dir / "policies")
    assert result.returns == pytest.approx(result.baseline.returns, abs=1e-3)


@pytest.mark.parametrize("agent", ["ddpg", "td3"])
def test_a_deterministic_agent_refuses_switches_by_name(run_dir, agent):
    with pytest.raises(UsageError, match=f"{agent.upper()} needs continuous actions"):
        train(run_dir, agent=agent, env="support.puzzles:Panel")
    assert not run_dir.exists()


@pytest.mark.parametrize(
    "backend", ["tf_uniform", pytest.param(*REVERB.values, marks=[*REVERB.marks, slow])]
)
def test_a_history_shows_what_no_sensor_does_even_from_a_plain_starter_buffer(tmp_path, backend):
    options = LEARNING | {"env": "support.puzzles:Echo", "replay_backend": backend}
    options |= {"train_steps": 300, "eval_interval": 300, "eval_episodes": 20}
    assert train(tmp_path / "blind", **options).best_mean_return < 4
    options |= {"starter_buffer": tmp_path / "blind", "history": 2, "layer_norm": True}
    assert train(tmp_path / "seeing", **options).best_mean_return > 9  # of 10


@slow
@pytest.mark.parametrize(
    "units",
    [
        {"pay": 1e7, "offset": 1e5, "unit": 500},
        {"pay": 1e-7, "offset": 293},
    ],
)
def test_frugal_learns_in_any_units(run_dir, units):
    options = {"agent": "frugal", "train_steps": 600, "eval_interval": 600, "eval_episodes": 10}
    result = train(run_dir, env="support.puzzles:Dial", env_kwargs=units, **LEARNING | options)
    assert result.best_mean_return / units["pay"] > -1.5  # doing nothing gives -4


@slow
@pytest.mark.parametrize(
    "keys",
    [["room air", "Room air", "°C"], [7, 2]],
    ids=["text", "numbers"],
)
def test_keys_of_any_kind_reach_every_export(run_dir, said, keys):
    train(run_dir, export=True, env="support.puzzles:Keyed", env_kwargs={"keys": keys})
    assert "Could not export" not in said.text
    env = puzzles.Keyed(keys)
    interface = assert_exports_act_as_the_policy(run_dir, env)
    assert [port["path"] for port in interface["inputs"]] == [[key] for key in keys]
    observation, _ = env.reset(seed=0)
    (ours,), (saved,) = (
        load_policy(at)(observation).values() for at in (run_dir, run_dir / "policies")
    )
    np.testing.assert_allclose(saved, ours, atol=1e-5)


def test_a_failed_export_does_not_end_training(run_dir, said, monkeypatch):
    monkeypatch.setattr(PolicyExports, "_export", lambda *_: 1 / 0)
    assert train(run_dir, export=True, export_interval=10).train_step == 30
    assert "Could not export the policy" in said.text and outcome(run_dir)["state"] == "finished"


class Ruinous(puzzles.Snapshotting):
    """From its 24th step on, pays -1e25."""

    paid = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.paid += 1
        return observation, -1e25 if self.paid >= 24 else reward, *rest


def test_huge_rewards_that_recur_are_named_with_a_way_on_that_works(run_dir):
    with pytest.raises(RunError, match=r"step 3 of episode 3 .*1e\+25.*--clip_reward=10"):
        train(run_dir, env=f"{__name__}:Ruinous", batch_size=64)
    assert resume(run_dir, clip_reward=10, allow_config_change=True).train_step == 30


def test_a_huge_observation_is_named_with_a_way_on_that_works(tmp_path, run_dir):
    kwargs = {"fault": "observation=1e25", "fault_at": 24, "spent": str(tmp_path / "spent")}
    with pytest.raises(RunError, match=r"step 3 of episode 3 .*1e\+25.*--starter_buffer"):
        train(run_dir, env_kwargs=kwargs, batch_size=64)
    options = {"starter_buffer": run_dir, "normalize_observations": True, "batch_size": 64}
    assert train(tmp_path / "next", **options).train_step == 30


def test_an_agent_is_one_file_and_one_line(tmp_path, run_dir, monkeypatch):
    monkeypatch.setitem(AGENTS, "toy", "support.toy_agent:ToyAgent")
    train_and_stop(run_dir, 33, agent="toy", eval_interval=15)
    resume(run_dir)
    train(tmp_path / "twin", agent="toy", eval_interval=15)
    assert outcome(run_dir) == outcome(tmp_path / "twin")
    last = newest(run_dir).parts
    assert last["config"]["gamma"] == 0 and last["critic"]["baseline"] != 0
    with ExperimentEvaluator(run_dir) as evaluator:
        assert evaluator.evaluate(2, seed=0).returns == metrics(run_dir, "eval")[-1]["returns"]
    assert_exports_act_as_the_policy(run_dir, puzzles.Snapshotting(), ["model"])


def test_network_options_reach_the_networks_and_their_optimisers(run_dir):
    options = {"critic_hidden_sizes": [3, 4], "activation": "tanh", "actor_learning_rate": 0}
    train(run_dir, keep_checkpoints=9, **options)
    first, last = (load_policy(run_dir, step).actor.network for step in (0, 30))
    assert last.spec.activation == "tanh" and (first.weights == last.weights).all()
    critic = newest(run_dir).parts["critic"]
    assert len(critic["weights_0"]) == (3 + 1) * 3 + (3 + 1) * 4 + (4 + 1)
    assert (critic["weights_0"] != critic["target_0"]).any()


def test_an_image_is_flattened_with_a_warning(said):
    spaces = Spaces(Box(0, 255, (48, 48, 3), np.uint8), Box(-1, 1))
    check_fit(TrainConfig(replay_capacity=100_000), spaces)
    assert "looks like an image" in said.text and "5.5 GB" in said.text


@slow
@pytest.mark.parametrize("backend", [REVERB])
def test_frugal_warm_starts_from_its_own_kind_only(tmp_path, run_dir, backend):
    options = {"replay_backend": backend, "gamma": 0.997, "imagined_share": 0.5}
    train(tmp_path / "source", agent="frugal", **options)
    start = {"agent": "frugal", "init_from": tmp_path / "source", "train_steps": 0}
    train(tmp_path / "plain", **start)
    assert "model" not in newest(tmp_path / "plain").parts
    train(run_dir, imagined_share=0.5, **start)
    ours, theirs = newest(run_dir).parts, newest(tmp_path / "source").parts
    assert (ours["config"]["gamma"], ours["config"]["horizon_ramp"]) == (0.997, 0)
    np.testing.assert_array_equal(ours["actor"]["statistics"], theirs["actor"]["statistics"])
    np.testing.assert_equal(ours["model"], theirs["model"])
    assert ours["return_scale"]["moments"] == theirs["return_scale"]["moments"]
    with pytest.raises(UsageError, match=r"\(frugal.*does not fit this run \(sac"):
        train(tmp_path / "other", agent="sac", init_from=tmp_path / "source")
