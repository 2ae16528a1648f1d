"""Trains on TargetGym's plants, and scores the policy that a user gets against their tuned PIDs.

Each result is added to --results as it ends, and one that is there already is not run again.
The score is the share of the gap from the PID to the package's MPC that the policy closes, on the
ten episodes for which the package has recorded both.
"""

import argparse
import contextlib
import itertools
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import Result, Results, grouped, row
from matplotlib.figure import Figure
from peers import FOLDER, peer_python

from rl_service import Observer, TrainConfig, load_policy, train
from rl_service.collection.simulators import Simulators
from rl_service.envs.spaces import CONTROLLER_ACTION
from rl_service.envs.spec import EnvSpec
from rl_service.workers.worker import Placement

HERE = Path(__file__).resolve().with_name("plants")
MODULE = "target_gym_plant"
PLANTS = (
    *("cstr", "first_order", "four_tank", "ph_neutralization", "distillation", "glass_furnace"),
    *("hvac", "cement_kiln", "boiler_drum", "wind_turbine", "battery"),
)
VARIANTS: dict[str, dict[str, Any]] = {  # the options that differ
    "refine": {},
    "no_plant_file": {"plant": None},
    "frugal_on_top": {"agent": "frugal"},
    "frugal_alone": {"agent": "frugal", "plant": None, "controller": None},
}


class Rewards(Observer):
    def __init__(self) -> None:
        self.seen: list[float] = []

    def on_step(self, step: Any) -> None:
        self.seen.append(step.reward)


def plant_file(facts: dict[str, Any]) -> dict[str, Any]:
    readings: dict[str, Any] = {f"r{each}": {} for each in range(facts["readings"])}
    readings |= {f"r{reading}": {"tracks": f"r{target}"} for reading, target in facts["tracks"]}
    return {"readings": readings}


def score(run_dir: str, simulator: dict[str, Any], episodes: int) -> list[float]:
    policy, returns = load_policy(run_dir), []
    with contextlib.closing(Simulators(EnvSpec.of(simulator), Placement())) as simulators:
        for seed in range(episodes):
            simulators.begin({0: (seed, seed)})
            episode, is_over = simulators.episodes[0], False
            policy.reset()
            while not is_over:
                now = episode.context
                given = {n: now.info[n] for n in [CONTROLLER_ACTION] if simulator["controller"]}
                is_over = simulators.step({0: policy(now.observation, **given)})[0].is_last
            returns.append(episode.total_reward)
    return returns


def run(job: Result, facts: dict[str, Any], python: Path) -> Result:
    options = {
        "env": f"{MODULE}:Plant",
        "env_kwargs": {"name": job["plant"]},
        "env_python": str(python),
        "controller": f"{MODULE}:{job['plant']}",
        "plant": plant_file(facts),
        **VARIANTS[job["variant"]],
    }
    rewards, start = Rewards(), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        budget = {"env_steps": job["steps"], "seed": job["seed"], "replay_backend": "tf_uniform"}
        config = TrainConfig(run_dir=folder, intra_op_threads=1, **budget, **options)
        decision = train(config, [rewards]).decision
        seconds = time.process_time() - start
        returns = score(folder, options | {"plant": None}, len(facts["pid"]))
    ours, pid, mpc = (statistics.mean(each) for each in (returns, facts["pid"], facts["mpc"]))
    return {
        "share": round((ours - pid) / (mpc - pid), 3),
        "gain": round(ours / pid - 1, 4),
        "while_training": round(float(np.mean(rewards.seen)) * facts["steps"] / pid - 1, 4),
        "reason": decision and decision["reason"],
        "falls_back": decision and decision["falls_back"],
        "cpu_ms_a_step": round(1000 * seconds / job["steps"], 2),
    }


def print_tables(results: list[Result]) -> None:
    for (variant, steps), runs in grouped(results, "variant", "steps").items():
        print(f"\n{variant}, {steps:,} steps; * fell back to the PID\n")
        print(row("Plant", "Share of the gap", "Gain, %", "While training, %"))
        print(row("---", "---", "---", "--:"))
        for (plant,), own in grouped(runs, "plant").items():
            shares = (f"{x['share']:.2f}{'*' * bool(x['falls_back'])}" for x in own)
            gains = (f"{100 * x['gain']:+.1f}" for x in own)
            training = 100 * statistics.mean(x["while_training"] for x in own)
            print(row(plant, ", ".join(shares), ", ".join(gains), f"{training:+.0f}"))
        print(
            f"\nMedian share {statistics.median(x['share'] for x in runs):.2f}; "
            f"{sum(x['gain'] > 0 and not x['falls_back'] for x in runs)} of {len(runs)} beat the "
            f"PID; the worst {min(x['gain'] for x in runs):+.1%}; "
            f"{statistics.median(x['cpu_ms_a_step'] for x in runs):.1f} ms of CPU a step."
        )


def draw(results: list[Result], path: Path) -> None:
    """A panel for each plant: every run of refine, and a line through the medians."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    plants = grouped([each for each in results if each["variant"] == "refine"], "plant")
    for place, ((plant,), runs) in enumerate(plants.items(), 1):
        axes = figure.add_subplot(math.ceil(len(plants) / 4), 4, place, title=plant)
        medians = {0: 0.0}  # an untrained policy is the PID
        for (steps,), own in sorted(grouped(runs, "steps").items()):
            medians[steps] = statistics.median(each["share"] for each in own)
        axes.axhline(0, color="grey", label="the PID")
        axes.axhline(1, color="grey", linestyle="--", label="the MPC")
        axes.plot(medians.keys(), medians.values(), color="C0", label="the median")
        axes.scatter(*([x[name] for x in runs] for name in ("steps", "share")), label="a run")
        axes.set_xticks(list(medians))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.supxlabel("Simulator steps of the run")
    figure.supylabel("Share of the gap closed")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="*", default=PLANTS, help="none: only print the tables")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["refine"])
    parser.add_argument("--steps", nargs="+", type=int, default=[10_000, 5_000])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--results", type=Results, default="against_pid.jsonl")
    parser.add_argument("--plant_python", type=Path, help="one that has plants/requirements.txt")
    parser.add_argument("--figure", type=Path, default=Path("against_pid.png"))
    args = parser.parse_args()

    if args.plants:
        own = HERE / "requirements.txt", FOLDER.with_name(".venv-plants")
        python = args.plant_python or peer_python(*own)
        facts = json.loads(subprocess.check_output([python, HERE / f"{MODULE}.py", *args.plants]))
        args.figure = args.figure.absolute()
        os.chdir(HERE)  # where the simulator's Python finds the module
    for variant, steps, seed, plant in itertools.product(
        args.variants, args.steps, args.seeds, args.plants
    ):
        job = {"variant": variant, "steps": steps, "plant": plant, "seed": seed}
        args.results.of(job, lambda job: run(job, facts[job["plant"]], python))
    print_tables(results := args.results.stored())
    if any(each["variant"] == "refine" for each in results):
        draw(results, args.figure)


if __name__ == "__main__":
    main()
