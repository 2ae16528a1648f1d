"""One pass over a log, in time that grows with its length and memory that does not."""

from collections.abc import Callable, Mapping

import numpy as np

from rl_service.envs.plant import Plant
from rl_service.evaluation.logs.blocks import Block
from rl_service.evaluation.logs.courses import CloseUp, Outline
from rl_service.evaluation.logs.departures import DepartureMeter
from rl_service.evaluation.logs.experience import Experience
from rl_service.evaluation.terms import Terms

LOGGED, POLICY, RECORDED = "logged", "policy", "recorded"


def good_rows(plant: Plant, readings: np.ndarray) -> np.ndarray:
    return plant.is_valid(readings).all(axis=1)


class Survey:
    def __init__(
        self,
        steps: int,
        plant: Plant,
        terms: Terms,
        proposers: Mapping[str, Callable[[Block], np.ndarray]],
        experience: Experience | None,
    ) -> None:
        """The first of the `proposers` is the one that is judged."""
        self._plant, self._proposers, self._experience = plant, proposers, experience
        self._spans = np.array([(each.high - each.low) or 1 for each in terms.actions])
        self.meters = {name: DepartureMeter(plant, terms) for name in proposers}
        self.levels = {name: Outline(steps, len(self._spans)) for name in (LOGGED, *proposers)}
        self.distances, self.unfamiliarity = Outline(steps, len(self._spans)), Outline(steps, 1)
        self.close_up = CloseUp()
        self.good_steps = self.unfamiliar_steps = 0
        self.steps_beyond = np.zeros(len(terms.readings), int)  # the range of each in training

    def add(self, block: Block) -> None:
        proposals = {name: propose(block) for name, propose in self._proposers.items()}
        actions = {LOGGED: block.rows["action"].astype(np.float64), **proposals}
        for name, meter in self.meters.items():
            meter.add(block, proposals[name])
        for name, outline in self.levels.items():
            outline.add(block, actions[name])
        distances = np.abs(next(iter(proposals.values())) - actions[LOGGED])
        self.distances.add(block, distances)
        self.close_up.add(block, (distances / self._spans).sum(axis=1), actions)
        self._compare_with_training(block)

    def _compare_with_training(self, block: Block) -> None:
        is_good = good_rows(self._plant, block.rows["observation"])
        self.good_steps += int(is_good.sum())
        if self._experience:
            readings = block.rows["observation"][is_good].astype(np.float64)
            flags = np.full((len(is_good), 1), np.nan)
            flags[is_good, 0] = self._experience.is_unfamiliar(readings)
            self.unfamiliar_steps += int(np.nansum(flags))
            self.steps_beyond += self._experience.is_beyond(readings).sum(axis=0)
            self.unfamiliarity.add(block, flags)
