"""The link from the replay log to the table that the model samples."""

import tensorflow as tf

from rl_service.config.train import TrainConfig
from rl_service.envs.spaces import Spaces
from rl_service.errors import RunError
from rl_service.replay.backend import open_backend
from rl_service.replay.rows import Windows
from rl_service.replay.transitions import TransitionPacker


class TableFeed:
    """Opens the backend, and packs each of the log's windows into it as one transition."""

    def __init__(self, config: TrainConfig, spaces: Spaces) -> None:
        self._pack = TransitionPacker(spaces, config.gamma)
        self.widths = self._pack.widths
        item_spec = tf.TensorSpec([sum(self.widths)], tf.float32)
        backend = open_backend(config.replay_backend, item_spec, config.replay_capacity)
        self.backend_name, self.table = backend.name, backend.table
        self.failure: RunError | None = None

    def __call__(self, windows: Windows) -> None:
        """A failure waits for `raise_if_failed`: raised here, it would leave a step half logged."""
        if not self.failure:
            try:
                self.table.add(self._pack(windows))
            except RunError as error:
                self.failure = error

    def raise_if_failed(self) -> None:
        if self.failure:
            raise self.failure

    def close(self) -> None:
        self.table.close()
