"""One of SBX's agents in race.py, with no logging and no checkpoints."""

import itertools
import sys

import sbx

from contestants.course import EVERY, PEERS, Judge
from contestants.job import ENV


def main(name: str, seed: int) -> None:
    algorithm, settings = PEERS[name]
    model, judge = getattr(sbx, algorithm)("MlpPolicy", ENV, seed=seed, **settings), Judge()
    for steps in itertools.count(EVERY, EVERY):
        model.learn(EVERY, reset_num_timesteps=False)
        judge.report(steps, lambda seen: model.predict(seen, deterministic=True)[0])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
