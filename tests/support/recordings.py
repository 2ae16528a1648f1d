"""Holding recorded episodes to the replay log."""

import numpy as np

from rl_service.episodes.files import read_episodes


def assert_recording_matches(path, rows):
    episodes = list(read_episodes(path))
    assert sorted(episode.id for episode in episodes) == np.unique(rows["episode"]).tolist()
    for episode in episodes:
        own = rows[rows["episode"] == episode.id]
        np.testing.assert_array_equal(episode.observations[:-1], own["observation"])
        np.testing.assert_array_equal(episode.observations[1:], own["next_observation"])
        np.testing.assert_array_equal(episode.actions, own["action"])
        assert episode.terminated == own["terminated"][-1]
        assert episode.truncated == own["truncated"][-1]
