"""Copies a run's metrics into a local MLflow store, and can keep following them.

MLflow does not install beside TensorFlow 2.15, so this runs in an environment of its own, and
imports nothing of rl-service.

    python follow_in_mlflow.py RUN --store mlflow.db --follow
"""

import argparse
import itertools
import json
import os
import re
import time
from pathlib import Path

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

import yaml
from mlflow import MlflowClient
from mlflow.entities import Metric

EXPERIMENT = "rl-service"


def numbers(record, prefix):
    """Such as eval/mean_return and eval/info/energy_kwh/sum, in the signs that MLflow allows."""
    for key, value in record.items():
        name = prefix + "/" + re.sub(r"[^\w -]|^$", "_", key)[:80]
        if isinstance(value, dict):
            yield from numbers(value, name)
        elif isinstance(value, (int, float)):
            yield name, value


def open_run(client, run):
    """The same MLflow run each time, with the number of lines that it already has."""
    found = client.get_experiment_by_name(EXPERIMENT)
    experiment = found.experiment_id if found else client.create_experiment(EXPERIMENT)
    for earlier in client.search_runs([experiment], max_results=50_000):
        if earlier.data.tags.get("run_dir") == str(run):
            return earlier.info.run_id, int(earlier.data.tags.get("lines", 0))
    options = yaml.safe_load((run / "config.yaml").read_bytes())
    tags = {"run_dir": str(run)}
    run_id = client.create_run(experiment, run_name=run.name, tags=tags).info.run_id
    for name, value in options.items():
        client.log_param(run_id, name, value)
    return run_id, 0


def copy_new_lines(client, run_id, path, done):
    """A resumed run rewrites the lines since its checkpoint, so lines are counted, not bytes."""
    with path.open("rb") as lines:
        for line in itertools.islice(lines, done, None):
            if not line.endswith(b"\n"):  # still being written
                break
            record = json.loads(line)
            step, moment = record.pop("env_steps"), record.pop("timing")["wall_time"]
            values = numbers(record, record["event"])
            client.log_batch(run_id, [Metric(k, v, int(1000 * moment), step) for k, v in values])
            done += 1
            client.set_tag(run_id, "lines", done)
    return done


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("--store", type=Path, default="mlflow.db", help="an SQLite file")
    parser.add_argument("--follow", action="store_true", help="go on until Ctrl-C")
    options = parser.parse_args()
    run = options.run.resolve()
    if not (run / "metrics.jsonl").is_file():
        parser.error(f"{run} has no metrics.jsonl. Give a run that has begun.")

    client = MlflowClient(f"sqlite:///{options.store.resolve()}")
    run_id, done = open_run(client, run)
    try:
        done = copy_new_lines(client, run_id, run / "metrics.jsonl", done)
        while options.follow:
            time.sleep(2)
            done = copy_new_lines(client, run_id, run / "metrics.jsonl", done)
    except KeyboardInterrupt:
        pass
    client.set_terminated(run_id)


if __name__ == "__main__":
    main()
