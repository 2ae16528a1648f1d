"""An observer that writes episodes to a file."""

from pathlib import Path

from rl_service.collection.observers import EpisodeEvent, Observer, StepEvent
from rl_service.episodes.episode import Episode
from rl_service.episodes.files import EpisodeWriter


class EpisodeRecorder(Observer):
    """Writes each episode as it ends, and a chunk of each running one at every `sync`."""

    def __init__(self, path: Path, length: int = 0) -> None:
        self.path = path
        self._writer = EpisodeWriter(path, length)
        self._running: dict[int, Episode] = {}

    def on_step(self, step: StepEvent) -> None:
        if step.episode not in self._running:
            self._running[step.episode] = Episode(
                [step.observation],
                infos=[step.previous_info],
                id=step.episode,
                seed=step.seed,
                first_step=step.step,
            )
        self._running[step.episode].add_step(
            step.action,
            step.next_observation,
            step.reward,
            step.terminated,
            step.truncated,
            step.info,
            discount=step.discount,
        )

    def on_episode(self, episode: EpisodeEvent) -> None:
        chunk = self._running.pop(episode.episode, None)
        if chunk is None:
            chunk = Episode(
                [episode.observation],
                infos=[episode.info],
                id=episode.episode,
                seed=episode.seed,
                first_step=episode.length,
            )
        chunk.truncated |= episode.interrupted
        self._writer.append(chunk)

    def sync(self) -> int:
        """Returns the length from which a later recorder can go on."""
        for episode in list(self._running):
            self._writer.append(self._running.pop(episode))
        return self._writer.sync()

    def close(self) -> None:
        self._writer.close()
