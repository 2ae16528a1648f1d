import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rl_service import Episode
from rl_service.errors import UsageError


def observe(step):
    return {"zone": np.full(2, step, np.float32), "pair": (np.int64(step), np.zeros((1, 2)))}


def take(episode, step, **ending):
    episode.add_step(np.float32([step]), observe(step + 1), step / 2, info={"at": step}, **ending)


def counted(steps, **ending):
    episode = Episode.begin(observe(0), {"reset": True}, id=3, seed=11)
    for step in range(steps):
        take(episode, step, **(ending if step == steps - 1 else {}))
    return episode


def test_steps_are_stacked_inside_their_nesting():
    episode = counted(3, terminated=True)
    assert len(episode) == 3
    assert episode.observations["zone"].tolist() == [[0, 0], [1, 1], [2, 2], [3, 3]]
    assert episode.observations["zone"].dtype == np.float32
    assert episode.observations["pair"][1].shape == (4, 1, 2)
    assert episode.rewards.tolist() == [0, 0.5, 1]
    assert episode.discounts.tolist() == [1, 1, 0]
    assert episode.infos == [{"reset": True}, {"at": 0}, {"at": 1}, {"at": 2}]
    assert counted(2, truncated=True).discounts.tolist() == [1, 1]


def test_it_takes_what_gymnasium_returns():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=4)
    episode = Episode.begin(*env.reset(seed=7), seed=7)
    while not episode.done:
        action = episode.last_observation[:1]
        episode.add_step(action, *env.step(action))
    assert (len(episode), episode.truncated, episode.terminated) == (4, True, False)
    assert np.array_equal(episode.actions, episode.observations[:-1, :1])


def test_values_that_the_environment_reuses_are_copied():
    observation, info = np.zeros(1), {"seen": []}
    episode = Episode.begin(observation, info)
    observation += 1
    info["seen"].append(1)
    episode.add_step(0.0, observation, 0.0, info=info)
    assert episode.observations.tolist() == [[0], [1]]
    assert episode.infos == [{"seen": []}, {"seen": [1]}]


@pytest.mark.parametrize(
    "change",
    [
        {"id": 4},
        {"seed": None},
        {"first_step": 1},
        {"truncated": True},
        {"terminated": True},
        {"rewards": np.array([0, 0.6])},
        {"discounts": np.array([1, 0.9])},
        {"actions": np.array([[0.0], [1.0]])},  # The same numbers in another dtype.
        {"infos": [{}, {}, {}]},
    ],
)
def test_equality_sees_every_part_of_the_state(change):
    state = counted(2).get_state()
    assert Episode.from_state(state) == counted(2)
    assert Episode.from_state(state | change) != counted(2)


def test_nan_equals_itself():
    def make():
        return Episode([np.nan], infos=[{"a": float("nan"), "b": [np.array([np.nan])]}])

    assert make() == make()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=5), st.integers(0, 6))
def test_chunks_carry_a_lookback_and_join_without_doubling(lengths, lookback):
    whole = counted(sum(lengths))
    chunks, chunk, step = [], counted(0), 0
    for length in lengths:
        behind = whole[max(0, step - lookback) : step]
        assert chunk.lookback == (behind if len(behind) else None)
        for _ in range(length):
            take(chunk, step)
            step += 1
        chunks.append(Episode.from_state(chunk.get_state()))
        assert chunks[-1].lookback == chunk.lookback
        chunk = chunk.cut(lookback)
    assert Episode.join(chunks) == whole
    assert [len(chunk) for chunk in chunks] == lengths


def test_a_chunk_of_no_steps_can_close_an_episode():
    closing = counted(2).cut()
    closing.truncated = True
    assert Episode.join([counted(2), closing]) == counted(2, truncated=True)


def test_chunks_that_do_not_follow_are_refused():
    whole = counted(6)
    stranger = Episode.from_state(whole[2:].get_state() | {"id": 9})
    elsewhere = Episode.from_state(whole[3:].get_state() | {"first_step": 2})
    for second in (whole[1:], whole[3:], stranger, elsewhere):
        with pytest.raises(UsageError, match="does not"):
            Episode.join([whole[:2], second])


def test_an_ended_episode_goes_no_further():
    episode = counted(1, terminated=True)
    for attempt in (episode.cut, lambda: take(episode, 1)):
        with pytest.raises(UsageError, match="has ended"):
            attempt()


@pytest.mark.parametrize(
    ("action", "observation"),
    [
        (np.zeros(2), observe(2)),
        (np.zeros(1), {"zone": np.zeros(2)}),
        (np.array([object()]), observe(2)),
    ],
)
def test_a_refused_step_changes_nothing(action, observation):
    episode = counted(1)
    with pytest.raises(UsageError):
        episode.add_step(action, observation, 0.0)
    assert episode == counted(1)


@pytest.mark.parametrize(
    "change", [{"rewards": np.zeros(3)}, {"infos": []}, {"id": "a"}, {"id": -1}, {"other": 1}]
)
def test_an_inconsistent_state_is_refused(change):
    with pytest.raises(UsageError):
        Episode.from_state(counted(2).get_state() | change)
