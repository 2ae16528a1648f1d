"""Past a limit on what people type or bring, a command leaves at once, briefly, with no folder."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.spaces import Box

from rl_service.config.text import parse_yaml

HEADER = "episode,obs_0,obs_1,obs_2,action_0,reward,terminated,truncated\n"
COMMANDS = {
    "config": ["train", "--config={file}", "--run_dir={out}"],
    "env_kwargs": ["train", "--env_kwargs={text}", "--run_dir={out}"],
    "vary": ["generate-configs", "--vary=env_kwargs=[{text}]", "--output_dir={out}"],
    "axes": [
        "generate-configs",
        "--vary=seed={text}",
        "--vary=n_step={text}",
        "--output_dir={out}",
    ],
    "columns": ["import-replay", "--input={file}", "--columns={file}", "--output_dir={out}"],
    "schedule": ["populate", "--policy={file}", "--steps=1", "--output_dir={out}"],
    "table": ["import-replay", "--input={file}", "--output_dir={out}"],
}


def doubling(levels, first="[0]", form="[*n{0}, *n{0}]"):
    rest = (f"k{at + 1}: &n{at + 1} {form.format(at)}" for at in range(levels))
    return f"{{k0: &n0 {first}, {', '.join(rest)}}}"


def huge_row_group(path):
    column = pa.chunked_array([pa.array(np.zeros(2**20))] * 19)
    table = pa.table(dict.fromkeys(HEADER.strip().split(","), column))
    pq.write_table(table, path, row_group_size=len(table), use_dictionary=False, compression="zstd")


def huge_metadata(path):
    pytest.importorskip("minari")
    path.mkdir()
    (path / "metadata.json").write_bytes(b" " * (2**24 + 1))


def huge_arrow_episode(path):
    minari = pytest.importorskip("minari")
    storage = minari.dataset.minari_storage.MinariStorage
    storage.new(path, Box(0, 1, (1000,)), Box(0, 1), data_format="parquet").update_metadata(
        {"total_episodes": 1}
    )
    (path / "0").mkdir()
    pq.write_table(pa.table({"rewards": np.zeros(70_000)}), path / "0/part-0.parquet")


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
@pytest.mark.parametrize(
    ("command", "content", "message"),
    [
        *((name, doubling(40), "100,000 values") for name in list(COMMANDS)[:3]),
        ("columns", doubling(40), "100,000 values"),
        ("schedule", doubling(40), "100,000 values"),
        ("config", doubling(40, "{a: 1}", "{{<<: [*n{0}, *n{0}]}}"), "100,000 values"),
        ("config", doubling(12, "x" * 100_000), "4 MiB"),
        ("config", "env_kwargs: &all {again: *all}", "100,000 values"),
        ("config", "env_kwargs: " + "[" * 5000, "32 levels"),
        ("config", "seed: " + "1" * 200_000 + "x", "whole number"),
        ("config", f"gamma: {[0.5] * 2000}", "must be a number"),
        ("schedule", f"default: {'x' * 50_000}", "not a number"),
        slow("config", f"hidden_sizes: {[1] * 100_001}", "100,000 values"),
        ("config", 2**32, "4 MiB"),
        slow("schedule", 2**32, "4 MiB"),
        ("axes", str(list(range(1, 102))), "10,000 configs"),
        ("table", HEADER + "0," * 2**21, "2,097,152 characters"),
        ("table", HEADER + "0" * 140_000, "131072"),
        ("table", '{"obs": [' + "0," * 2**21, "2,097,152 characters"),
        ("table", "A title\n" * 101 + HEADER, "first 100 rows"),
        slow("table", huge_row_group, "1 GiB"),
        slow("table", huge_metadata, "16 MiB"),
        slow("table", huge_arrow_episode, "256 MiB"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)[:16]),
)
def test_past_a_limit(tmp_path, command, content, message):
    file = tmp_path / "given"
    if callable(content):
        content(file)
    elif isinstance(content, int):
        with file.open("w") as stream:
            stream.truncate(content)  # Sparse, so it costs no disk.
    else:
        file.write_text(content)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    values = {"file": file, "text": content, "out": tmp_path / "new/output"}
    done = subprocess.run(
        [sys.executable, "-m", "rl_service", *(a.format(**values) for a in COMMANDS[command])],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        preexec_fn=cap,
    )
    assert done.returncode == 2, done.stderr[:1000]
    assert message in done.stderr
    assert len(done.stderr) < 600
    assert list(tmp_path.iterdir()) == [file]


def test_aliases_within_the_limit_work():
    text = "day: &day {from: 8, to: 17}\nshort: {<<: *day, to: 12}\nboth: [*day, *day]"
    day = {"from": 8, "to": 17}
    assert parse_yaml(text, "it") == {"day": day, "short": day | {"to": 12}, "both": [day, day]}
