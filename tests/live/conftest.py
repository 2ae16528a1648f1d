import pytest


@pytest.fixture(autouse=True)
def no_wait_for_the_disk(monkeypatch):
    """Syncs are a third of a tiny run, and only a power cut shows them: see test_power_cuts.py."""
    monkeypatch.setattr("os.fsync", lambda _: None)
