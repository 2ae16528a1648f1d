import contextlib

import pytest

from rl_service.collection.recorder import EpisodeRecorder
from support.collecting import Collection, simulator
from support.recordings import assert_recording_matches


@pytest.mark.parametrize("restore", ["auto", "restart"])
def test_a_recording_holds_each_step_once_across_kills(tmp_path, restore):
    path, saved, length = tmp_path / "episodes.msgpack", None, 0
    for count, rounds in [(3, 4), (3, 0), (2, 5), (4, 1), (4, 9)]:
        with contextlib.closing(EpisodeRecorder(path, length)) as recorder:
            options = {"num_envs": count, "restore": restore, "observers": [recorder]}
            with Collection(tmp_path, simulator(), saved, **options) as collection:
                saved, length = collection.collect(rounds).save(), recorder.sync()
                rows = collection.rows()
                if rounds != 9:  # steps that reach the file but no checkpoint, as before a kill
                    collection.collect(12)
                    recorder.sync()
    assert rows["truncated"].any()
    assert_recording_matches(path, rows)
