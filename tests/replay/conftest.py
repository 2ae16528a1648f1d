import contextlib

import pytest


@pytest.fixture
def make_manager(tmp_path):
    """Builds managers on one folder, and closes them after the test."""
    # Imported here, since the tests of import and export need no TensorFlow.
    from replay_kit import COUNTER_SPEC, PLUGGED_IN

    from rl_service import ReplayBufferManager

    def make(backend=PLUGGED_IN, spec=COUNTER_SPEC, capacity=100, folder="buffer", **options):
        manager = ReplayBufferManager(spec, capacity, tmp_path / folder, backend=backend, **options)
        return stack.enter_context(manager)

    with contextlib.ExitStack() as stack:
        yield make
