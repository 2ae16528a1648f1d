import pytest

from rl_service.cli.main import run_command
from rl_service.config.grid import expand_grid, parse_axes
from rl_service.config.loading import read_config

BASE = "agent: TD3\nenv: rl_service/Building-v0\nenv_kwargs: {days: 2}\nlearning_rate: 3e-4\n"


@pytest.fixture
def generate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def generate(*axes, base=BASE):
        (tmp_path / "base.yaml").write_text(base)
        flags = ["--config=base.yaml", "--output_dir=grid", *(f"--vary={axis}" for axis in axes)]
        return run_command(["generate-configs", *flags])

    return generate


def grid(*axes, **base):
    return expand_grid(base, parse_axes(axes), "runs/x")


def test_writes_every_combination_with_a_run_dir_of_its_own(generate, tmp_path, capsys):
    assert generate("seed=[0, 1]", "env_kwargs.days=[1, 7]") == 0
    written = [read_config(line) for line in capsys.readouterr().out.splitlines()]
    assert written == [
        {
            "agent": "td3",
            "env": "rl_service/Building-v0",
            "env_kwargs": {"days": days},
            "learning_rate": 3e-4,
            "seed": seed,
            "run_dir": f"runs/base-days-{days}_seed-{seed}",
        }
        for seed in (0, 1)
        for days in (1, 7)
    ]
    assert len(list((tmp_path / "grid").iterdir())) == 4


def test_a_dotted_key_keeps_its_siblings():
    configs = grid("env_kwargs.a.b=[1, 2]", env_kwargs={"a": {"c": 3}, "d": 4})
    assert [config["env_kwargs"] for config in configs.values()] == [
        {"a": {"b": b, "c": 3}, "d": 4} for b in (1, 2)
    ]


def test_values_may_be_lists_and_schedules():
    configs = grid("hidden_sizes=[[64, 64], 32]", "learning_rate=[linear:1e-3:0:100]")
    assert [config["hidden_sizes"] for config in configs.values()] == [[64, 64], [32]]
    assert {config["learning_rate"] for config in configs.values()} == {"linear:0.001:0.0:100"}


def test_names_are_safe_distinct_and_independent_of_the_rest_of_the_grid():
    names = list(grid(f"env_kwargs.file=[../a/b, ../a b, {'x' * 300}1, {'x' * 300}2]"))
    assert len(names) == 4
    assert all("/" not in name and len(name) < 140 for name in names)
    assert grid("seed=[1]", "tau=[0.1]").items() <= grid("tau=[0.1]", "seed=[0, 1]").items()


def test_a_run_dir_in_the_base_is_the_prefix():
    assert grid("seed=[3]", run_dir="study/first/")["seed-3"]["run_dir"] == "study/first-seed-3"


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (["gamma=[0.9, 1.5]"], "gamma is 1.5, but must be at most 1"),
        (["gama=[0.9]"], "Did you mean 'gamma'"),
        (["seed=1,2"], "lists no values"),
        (["seed=[]"], "lists no values"),
        (["seed"], "lists no values"),
        (["seed=[1, 2"], "not valid YAML"),
        (["seed=[1]", "seed=[2]"], "varied twice"),
        (["agent=[sac, SAC]"], "a value that repeats"),
        (["learning_rate=[1e-3, 0.001]"], "a value that repeats"),
        (["run_dir=[a, b]"], "run_dir cannot be varied"),
        (["seed.x=[1]"], "Only env_kwargs has parts"),
        (["env_kwargs.days.x=[1]"], "days is 2, which has no parts"),
        (["worker_type=[inline, ray]"], "In the config worker_type-ray: "),
        (["env_kwargs.days=[1, 0]"], "days must be a whole number"),
        (["env_kwargs.dayz=[1]"], "dayz"),
        (["env=[rl_service/Building-v0, Nowhere-v0]"], "Nowhere"),
        (
            [f"{key}={list(range(1, 30))}" for key in ("seed", "n_step", "batch_size")],
            "over 10,000",
        ),
    ],
)
def test_one_bad_config_means_that_none_is_written(generate, tmp_path, caplog, axes, message):
    assert generate(*axes) == 2
    assert message in caplog.text
    assert not (tmp_path / "grid").exists()


def test_a_grid_can_grow_but_never_overwrites_other_settings(generate, tmp_path, caplog):
    assert generate("seed=[1]") == generate("seed=[1, 2]") == 0
    before = {path: path.read_bytes() for path in (tmp_path / "grid").iterdir()}
    assert generate("seed=[0, 1]", base=BASE + "gamma: 0.5\n") == 2
    assert "seed-1.yaml holds other settings" in caplog.text
    assert {path: path.read_bytes() for path in (tmp_path / "grid").iterdir()} == before
