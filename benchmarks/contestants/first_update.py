"""For `--observers`, with `--log_interval=1`: prints when the first update is done, and quits."""

import os
import time
from typing import Any

from rl_service import Observer


class Announce(Observer):
    def on_metrics(self, metrics: dict[str, Any]) -> None:
        if metrics["event"] == "train":
            print(time.time(), flush=True)
            os._exit(0)
