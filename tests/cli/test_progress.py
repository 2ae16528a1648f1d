"""The figures of a progress line."""

import logging
import types

import pytest

from rl_service import progress


@pytest.mark.parametrize(
    ("seconds", "figures"), [(5, "0.20 trials/s, 0:00:10 left"), (300, "12 trials/h, 0:10:00 left")]
)
def test_a_slow_rate_is_given_by_the_hour(seconds, figures, monkeypatch, caplog):
    clock = types.SimpleNamespace(monotonic=iter([0, seconds]).__next__)
    monkeypatch.setattr(progress, "time", clock)
    with caplog.at_level(logging.INFO, progress.log.name):
        progress.Progress("Tuning", 3, "trials").advance()
    assert caplog.messages == [f"Tuning: 1/3, {figures}"]
