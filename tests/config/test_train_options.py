"""Options as people write them, and which of them a resume may change."""

import copy

import pytest

from rl_service.config.given import given_values
from rl_service.config.loading import read_config
from rl_service.config.options import OnResume, fields_of, rules_of
from rl_service.config.resume import merge_with_stored
from rl_service.config.schedule import Schedule
from rl_service.config.text import dump_yaml
from rl_service.config.train import TrainConfig, run_dir_of, stored_values
from rl_service.errors import UsageError


def from_yaml(tmp_path, text, encoding="utf-8"):
    (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
    return TrainConfig(**read_config(tmp_path / "config.yaml"))


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("train_steps", "1e6", 10**6),
        ("train_steps", "1_000_000", 10**6),
        ("train_steps", "2.5E+4", 25_000),
        ("seed", "010", 10),
        ("tau", "3e-4", 0.0003),
        ("tau", ".5", 0.5),
        ("learning_rate", "3e-4", Schedule("constant", 0.0003, 0.0003)),
        ("rnd_weight", "linear:1:0:1e4", Schedule("linear", 1, 0, 10_000)),
        ("hidden_sizes", "64, 32", (64, 32)),
        ("hidden_sizes", "[64, 32]", (64, 32)),
        ("hidden_sizes", "64", (64,)),
        ("agent", "TD3", "td3"),
        ("save_replay", "No", False),
        ("env_kwargs", '{"rate": 1e-3, "opens": 19:00}', {"rate": 0.001, "opens": "19:00"}),
    ],
)
def test_text_means_the_same_in_a_flag_and_in_yaml(tmp_path, name, text, value):
    assert getattr(TrainConfig(**{name: text}), name) == value
    assert getattr(from_yaml(tmp_path, f"{name}: {text}"), name) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lerning_rate: 1", "Did you mean 'learning_rate'"),
        ("gamma: 0,99", "gamma is '0,99', but must be a number"),
        ("gamma: .nan", "must be a number"),
        ("gamma:", "gamma is empty"),
        ("windows: []", "is a schedule policy"),
        ("agent:", "agent is empty, but must be one of sac, frugal, refine, imitate, ddpg"),
        ("batch_size: yes", "whole number"),
        ("batch_size: 0", "at least 1"),
        ("train_steps: 9223372036854775808", r"smaller than 2\^63"),
        ("train_steps: .inf", "whole number"),
        ("rnd_weight: linear:1:0", "linear:FROM:TO:STEPS"),
        ("rnd_weight: step:1:-1:5", "at least 0"),
        ("seed: 1\nseed: 2", "line 2.*appears twice"),
        ("# nothing", "sets no option"),
        ("seed:1", "a space after each colon"),
        ("env_kwargs:\n\tdays: 1", "spaces, not tabs"),
        ("env: !!python/name:os.getcwd", "not valid YAML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        from_yaml(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_from_windows_editors(tmp_path, encoding):
    config = from_yaml(tmp_path, "# für später\r\nenv_kwargs: {zone: Büro}\r\n", encoding)
    assert config.env_kwargs == {"zone": "Büro"}


def test_a_dumped_config_reads_back_equal(tmp_path):
    kwargs = {"a": "1e3", "b": 1e-7, "c": "no", "d": [None, "010"], "e": 1e22}
    config = TrainConfig(env_kwargs=kwargs, learning_rate="step:1e-3:1e-5:7", init_from="123")
    assert from_yaml(tmp_path, dump_yaml(stored_values(config))) == config


def test_only_given_options_override_stored_ones():
    stored = stored_values(TrainConfig(gamma=0.5, replay_capacity=10)) | {"retired_option": 1}
    given = given_values(copy.deepcopy(TrainConfig(replay_capacity=1_000_000, init_from="other")))
    merged = merge_with_stored(TrainConfig, stored, given)
    assert (merged.gamma, merged.replay_capacity, merged.init_from) == (0.5, 1_000_000, None)


def test_what_shapes_the_stored_state_cannot_change():
    fields = fields_of(TrainConfig).values()
    fixed = {field.name for field in fields if rules_of(field).on_resume is OnResume.FIXED}
    assert fixed == {
        *("reach", "increments"),
        *("agent", "hidden_sizes", "n_step", "normalize_observations"),
        *("critic_hidden_sizes", "activation", "layer_norm", "history", "imagined_share"),
    }


def test_the_default_folder_is_a_safe_name():
    assert str(run_dir_of(TrainConfig(env="a/b:c", seed=3))) == "runs/sac-a_b_c-seed3"


@pytest.mark.parametrize(
    ("written", "values"),
    [("2", [2, 2, 2, 2]), ("linear:1:0:4", [1, 0.25, 0, 0]), ("step:1:5:4", [1, 1, 5, 5])],
)
def test_schedules(written, values):
    assert [Schedule.parse(written).value(step) for step in (0, 3, 4, 99)] == values
