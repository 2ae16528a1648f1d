"""The size of a C export, and its time for a step beside that of `load_policy`.

    python benchmarks/c_export.py

The policies are those that three agents get by default on the heater, with its plant file. Their
weights are random, which changes neither figure. Times are CPU time. It needs `cc` and `size`.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from common import hardware, row

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import Spaces
from rl_service.envs.spec import EnvSpec
from rl_service.exports.c.text import initializer
from rl_service.exports.export import export_policy
from rl_service.networks.spec import NetworkSpec, NumpyNetwork
from rl_service.policies.actor import Actor
from rl_service.policies.stages.base import StageSettings
from rl_service.policies.stages.chain import Chain, spec_for
from rl_service.policies.trained import TrainedPolicy

ENV, ADVICE = "rl_service/Heater-v0", 40.0
AGENTS = {  # the controller, the hidden sizes, and the rest of the network's spec
    "refine": ("external", (64, 64), {"activation": "silu", "has_shortcut": True}),
    "frugal": (None, (64,) * 4, {"norm": "batch"}),
    "sac": (None, (256, 256), {}),
}
TIMER = """#include "policy.h"
#include <stdio.h>
#include <time.h>

static const double READINGS[][POLICY_READINGS] = %s;

int main(void)
{
    const double advice = %r;
    double action;
    int fallbacks = 0;
    policy_state state;
    policy_reset(&state);
    const clock_t start = clock();
    for (int n = 0; n < %d; n++) {
        fallbacks |= policy_step(&state, READINGS[n %% 100], &advice, &action);
    }
    printf("%%f", (double)(clock() - start) / CLOCKS_PER_SEC);
    return fallbacks;
}
"""


def policy_of(agent: str, env: gymnasium.Env, readings: np.ndarray) -> TrainedPolicy:
    controller, hidden, rest = AGENTS[agent]
    spaces = Spaces(env.observation_space, env.action_space)
    plant = Plant.bind("heater_plant", spaces, env.observation_names, env.action_names)
    settings = StageSettings(agent, controller=controller, normalize_observations=agent != "sac")
    chain = Chain(spaces, spec_for(settings, plant))
    advice = {name: np.full((len(readings), 1), ADVICE) for name in chain.spaces.columns}
    chain.measure(chain.turn({"observation": readings, **advice}).inputs, np.zeros(len(readings)))
    spec = NetworkSpec((chain.input_size, *hidden, 2), **rest)
    # A trained norm has a number of its own for each unit, and so a table.
    arrays = spec.initial_weights(0), spec.initial_statistics()
    jittered = (x + np.random.default_rng(0).uniform(0, 0.01, len(x)).astype("f") for x in arrays)
    return TrainedPolicy(Path(agent), 0, Actor(chain, NumpyNetwork(spec, *jittered)), EnvSpec(), 0)


def seconds_in_python(policy: TrainedPolicy, readings: np.ndarray, steps: int) -> float:
    start = time.process_time()
    for step in range(steps):
        policy(readings[step % len(readings)], controller_action=ADVICE)
    return (time.process_time() - start) / steps


def measure(agent: str, folder: Path, steps: int, rounds: int) -> str:
    env = gymnasium.make(ENV).unwrapped
    readings = np.array([env.reset(seed=seed)[0] for seed in range(100)])
    export_policy(policy := policy_of(agent, env, readings), folder, "c")
    (folder / "timer.c").write_text(TIMER % (initializer(readings.astype(float)), ADVICE, steps))

    def output_of(command: str) -> str:
        return subprocess.check_output(command.split(), cwd=folder, text=True)

    output_of("cc -std=c99 -O2 -c policy.c")
    output_of("cc -std=c99 -O2 timer.c policy.o -lm -o timer")
    code = int(output_of("size policy.o").splitlines()[1].split()[0])
    stack = int(re.findall(r"STACK_BYTES (\d+)", (folder / "policy.h").read_text())[0])
    times = [
        (float(output_of("./timer")) / steps, seconds_in_python(policy, readings, steps // 20))
        for _ in range(rounds)
    ]
    in_c, in_python = map(statistics.median, zip(*times, strict=True))
    return row(
        f"`{agent}`",
        f"{len(policy.actor.network.weights):,}",
        *(f"{size / 1000:.1f} kB" for size in (code, stack)),
        f"{4 * policy.actor.chain.state_size} B",
        *(f"{seconds * 1e6:.{digits}f} µs" for seconds, digits in ((in_c, 1), (in_python, 0))),
        f"{statistics.median(theirs / ours for ours, theirs in times):.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="The size and speed of a C export.")
    parser.add_argument("--agents", nargs="+", choices=list(AGENTS), default=list(AGENTS))
    parser.add_argument("--steps", type=int, default=20_000, help="in C; in Python, a twentieth")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    compiler = subprocess.check_output(["cc", "--version"], text=True).splitlines()[0]
    print(f"{hardware()}; {compiler}, at -O2\n")
    titles = "Agent", "Weights", "Code and tables", "Stack", "State", "C", "`load_policy`", "Ratio"
    print(row(*titles), row(*["---"] * len(titles)), sep="\n")
    for agent in options.agents:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(agent, Path(folder), options.steps, options.rounds), flush=True)


if __name__ == "__main__":
    main()
