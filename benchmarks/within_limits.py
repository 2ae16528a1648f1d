"""Trains on plants where breaking a limit pays, and counts the steps on which it is broken.

Each result is added to --results as it ends, and one that is there already is not run again.
"""

import argparse
import itertools
import os
import tempfile
from pathlib import Path

from common import Result, Results, row
from peers import FOLDER, peer_python

from rl_service import ExperimentEvaluator, TrainConfig, train
from rl_service.config.text import read_yaml

HERE = Path(__file__).resolve().with_name("plants")
HEATER = {"env": "rl_service/Heater-v0", "controller": "rl_service.envs.heater:PID"}
PLANTS = {
    "reactor": {"env": "pc_gym_reactor:make_limited", "controller": "pc_gym_reactor:LimitedPID"},
    "heater_190": HEATER,
    "heater": HEATER,
}
HEATER_FILE = read_yaml(HERE.parents[1] / "configs/heater_plant.yaml")
FILES = {
    "reactor": read_yaml(HERE / "reactor.yaml"),
    "heater_190": HEATER_FILE | {"limits": {"element": {"max": 190}}},
    "heater": HEATER_FILE,
}
VARIANTS = "refine", "no_limit", "frugal"


def run(job: Result, python: Path | None) -> Result:
    plant = FILES[job["plant"]]
    where = {"env_python": str(python)} if job["plant"] == "reactor" else {}
    options = PLANTS[job["plant"]] | where | {"env_steps": job["steps"], "seed": job["seed"]}
    options["plant"] = plant | ({"limits": {}} if job["variant"] == "no_limit" else {})
    options["agent"] = "frugal" if job["variant"] == "frugal" else "refine"
    with tempfile.TemporaryDirectory() as folder:
        trained = train(TrainConfig(run_dir=folder, replay_backend="tf_uniform", **options))
        evaluator = ExperimentEvaluator(folder, plant=plant, **where)
        result = evaluator.evaluate(job["episodes"]).to_json()
    (ours,), (theirs,) = (side["limits"].values() for side in (result, result["baseline"]))
    assert trained.breaches and trained.decision
    while_training = [n / job["steps"] for n in trained.breaches["broken_steps"].values()]
    return {
        "return": round(result["mean_return"], 2),
        "controller": round(result["baseline"]["mean_return"], 2),
        "broken": round(ours["share"], 5),
        "broken_by_controller": round(theirs["share"], 5),
        "broken_while_training": while_training[0] if while_training else None,
        "falls_back": trained.decision["falls_back"],
    }


def print_table(results: list[Result]) -> None:
    print(row("Plant", "Run", "Return", "Steps past the limit, %", "While training, %"))
    print(row(*["---"] * 5))
    for plant in PLANTS:
        own = [each for each in results if each["plant"] == plant]
        for each in own[:1]:
            broken = f"{100 * each['broken_by_controller']:.2f}"
            print(row(plant, "its PID", f"{each['controller']:.4g}", broken, ""))
        for variant in VARIANTS:
            runs = sorted((x for x in own if x["variant"] == variant), key=lambda x: x["seed"])
            returns = ", ".join(f"{x['return']:.4g}{'*' * x['falls_back']}" for x in runs)
            shares = (
                ", ".join(f"{100 * x[key]:.2f}" for x in runs if x[key] is not None)
                for key in ("broken", "broken_while_training")
            )
            if runs:
                print(row(plant, variant, returns, *shares))
    print("\n* fell back to the PID")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="*", default=PLANTS, help="none: only print the table")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--results", type=Results, default="within_limits.jsonl")
    parser.add_argument("--plant_python", type=Path, help="one that has PC-Gym")
    args = parser.parse_args()

    python = args.plant_python
    if "reactor" in args.plants and not python:
        python = peer_python(HERE / "reactor-requirements.txt", FOLDER.with_name(".venv-reactor"))
    os.chdir(HERE)  # where the simulator's Python finds the module

    for variant, seed, plant in itertools.product(args.variants, args.seeds, args.plants):
        job = {"plant": plant, "variant": variant, "seed": seed, "steps": args.steps}
        args.results.of(job | {"episodes": args.episodes}, lambda job: run(job, python))
    print_table(args.results.stored())


if __name__ == "__main__":
    main()
