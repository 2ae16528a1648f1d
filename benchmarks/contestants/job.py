"""What every trainer is asked to do. Both environments import this, so it needs no package."""

import dataclasses
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

ENV = "HalfCheetah-v5"
OBSERVATION_SIZE, ACTION_SIZE = 17, 6
BATCH_SIZE = 256
LEARNING_RATE, GAMMA, TAU, EXPLORATION_NOISE = 1e-3, 0.99, 0.005, 0.1

_BENCHMARKS = Path(__file__).resolve().parents[1]
_PATIENCE = 600  # seconds, beyond the timed window


@dataclasses.dataclass(frozen=True)
class Job:
    agent: str = "sac"
    width: int = 256  # of each of two hidden layers
    burst: int = 1  # an iteration is this many steps, then this many updates
    backend: str = "tf_uniform"
    seconds: float = 5.0
    warmup_steps: int = 256
    capacity: int = 1_000_000
    starter_buffer: str | None = None

    @classmethod
    def from_command_line(cls) -> "Job":
        return cls(**json.loads(sys.argv[1]))

    @property
    def critic_count(self) -> int:
        return 2 if self.agent == "sac" else 1

    @property
    def actor_layers(self) -> list[tuple[int, int]]:
        outputs = ACTION_SIZE * (2 if self.agent == "sac" else 1)
        return list(itertools.pairwise((OBSERVATION_SIZE, self.width, self.width, outputs)))

    @property
    def critic_layers(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise((OBSERVATION_SIZE + ACTION_SIZE, self.width, self.width, 1)))

    @property
    def flops_an_update(self) -> int:
        """Of the matrix products that the algorithm needs, however many a trainer computes."""
        actor, critic = ([n * m for n, m in x] for x in (self.actor_layers, self.critic_layers))

        def fitting(layers: list[int]) -> int:  # forward, to the weights, to the hidden layers
            return 3 * sum(layers) - layers[0]

        judging_the_actor = 2 * sum(critic) - OBSERVATION_SIZE * self.width
        each_critic = sum(critic) + fitting(critic) + judging_the_actor
        return 2 * BATCH_SIZE * (sum(actor) + fitting(actor) + self.critic_count * each_critic)

    def check_weight_count(self, count: int) -> None:
        """Of the actor and the critics together, without their targets."""
        layers = self.actor_layers + self.critic_count * self.critic_layers
        if count != (wanted := sum((n + 1) * m for n, m in layers)):
            sys.exit(f"The networks have {count:,} weights, where {wanted:,} were asked for.")


def measure(module: str, job: Job, python: str | Path = sys.executable) -> dict[str, float]:
    """Runs a module of this package on the job, and returns what its stopwatch read."""
    command = [python, "-m", f"contestants.{module}", json.dumps(dataclasses.asdict(job))]
    started, output = run_fresh(command, _PATIENCE + job.seconds)
    reading = json.loads(output.splitlines()[-1])
    reading["first_update_seconds"] = reading.pop("first_update_time") - started
    for name, count in reading.items():
        # The stock Actor spends one turn of its loop on each reset.
        if name.endswith("updates") and abs(count - reading["steps"]) > 1 + count / 500:
            sys.exit(f"{module} made {count} {name} in {reading['steps']} steps, for {job}.")
    if reading.get("checkpoints") == 0:
        sys.exit(f"The window held no checkpoint, for {job}. Make it longer.")
    return reading


def run_fresh(command: Sequence[str | Path], timeout: float = _PATIENCE) -> tuple[float, str]:
    """Runs on the CPU, in an empty folder. Returns the time of the launch, and the output."""
    paths = os.pathsep.join(map(str, (_BENCHMARKS, _BENCHMARKS.parent)))
    env = os.environ | {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    with tempfile.TemporaryDirectory() as folder:
        started = time.time()
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, timeout=timeout
        )
    if done.returncode:
        sys.exit(f"{done.stderr}\nStatus {done.returncode} from: {' '.join(map(str, command))}")
    return started, done.stdout
