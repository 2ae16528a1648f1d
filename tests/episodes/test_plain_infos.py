"""Whatever a simulator puts in `info` can be written to an episode file."""

import enum

import numpy as np
import pytest

from rl_service import Episode
from rl_service.episodes.files import EpisodeWriter, read_episodes
from rl_service.errors import UsageError
from rl_service.simulator.plain import to_plain


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (2**64 - 1, 2**64 - 1),
        (2**64, "18446744073709551616"),
        ({"state": [-(10**30)]}, {"state": ["-1" + "0" * 30]}),
        (np.array([10**5000]), ["1" + "0" * 5000]),
        (enum.IntEnum("Mode", "idle").idle, 1),
        (np.longdouble(1), None),
        (True, True),
        ("caf\udce9.idf", "caf\\udce9.idf"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_is_stored(tmp_path, value, stored):
    with EpisodeWriter(tmp_path / "a.msgpack") as writer:
        writer.append(Episode([0.0], infos=[to_plain({"value": value})]))
    (episode,) = read_episodes(writer.path)
    assert repr(episode.infos) == repr([{"value": stored}])


def test_a_huge_integer_in_an_episode_of_ones_own_is_named(tmp_path):
    with EpisodeWriter(tmp_path / "a.msgpack") as writer, pytest.raises(UsageError, match="'uuid'"):
        writer.append(Episode([0.0], infos=[{"uuid": [2**100]}]))
