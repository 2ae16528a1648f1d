"""Over random plant files, spaces, stages, weights and failures, every form keeps the guards."""

import contextlib
import itertools
import json
from typing import NamedTuple

import numpy as np
import pytest

from rl_service import load_policy
from rl_service.errors import UsageError
from rl_service.exports.export import export_policy
from rl_service.exports.graph import ExportableActor
from rl_service.policies.actor import NoCommand
from rl_service.policies.base import StepContext
from support.c_exports import CompiledPolicy, run_program
from support.exports import served
from support.random_plants import Case

NOTHING, POLICY, FALLBACK = -1, 0, 1
TOO_LARGE = 1e14  # a policy may leave such a reading to the fallback, though it is valid
QUICK_GRAPHS = (0, "model"), (0, "model.onnx"), (4, "model.tflite")
slow = pytest.mark.slow


class Answer(NamedTuple):
    status: int
    action: np.ndarray | None  # flat, in float64
    state: np.ndarray | None = None  # where the caller holds it


# The rules, from the plant file's own numbers.


def single(x):
    with np.errstate(over="ignore"):
        return np.float32(x)


def is_bad(case, step):
    space = case.spaces.observation
    for column, (value, entry) in enumerate(zip(step.readings, case.readings, strict=True)):
        low, high = entry.get("valid", (None, None))
        if (
            not np.isfinite(single(value))
            or (low is not None and single(value) < single(low))
            or (high is not None and single(value) > single(high))
        ):
            return True
        choices = space.is_choice[column] and np.arange(space.low[column], space.high[column] + 1)
        if space.is_choice[column] and value not in choices:
            return True
    return case.has_controller and not np.isfinite(single(step.controller_action)).all()


def ranges(case):
    own = zip(case.spaces.action.low.tolist(), case.spaces.action.high.tolist(), strict=True)
    return np.transpose([x.get("range", ends) for x, ends in zip(case.actions, own, strict=True)])


def rates(case):
    return np.array([entry.get("max_change", np.inf) for entry in case.actions])


def fallback(case, step, last):
    if case.has_controller and np.isfinite(single(step.controller_action)).all():
        wanted = step.controller_action
    elif last is None and not all("fallback" in entry for entry in case.actions):
        return None
    else:
        wanted = [x["fallback"] if "fallback" in x else last[n] for n, x in enumerate(case.actions)]
    if last is not None:
        wanted = np.clip(wanted, last - rates(case), last + rates(case))
    return np.clip(wanted, *ranges(case))


def resolution(case):
    return 4 * np.spacing(single(np.abs(ranges(case)).max(axis=0)))


def assert_keeps_the_rules(case, episode, answers, may_overflow=False):
    (low, high), last, state = ranges(case), None, None
    for step, (status, action, after) in zip(episode, answers, strict=True):
        if is_bad(case, step):
            assert status != POLICY
        elif not may_overflow and np.abs(step.readings).max() < TOO_LARGE:
            assert status == POLICY
        if status != POLICY:
            expected = fallback(case, step, last)
            assert status == (NOTHING if expected is None else FALLBACK)
            assert expected is None or (np.abs(action - expected) <= resolution(case)).all()
        if after is not None:
            state = np.zeros_like(after) if state is None else state
            moved = np.flatnonzero(after != state)
            assert np.isfinite(after).all() and not (status == NOTHING and len(moved))
            # Only the guard's own may move: a flag and the last action, which follow the first.
            assert not is_bad(case, step) or set(moved) <= set(range(1, 2 + len(low)))
            state = after
        if status != NOTHING:
            assert ((low <= action) & (action <= high)).all()
            assert not (action % 1)[case.spaces.action.is_choice].any()
            assert last is None or (np.abs(action - last) <= rates(case)).all()
            last = action


def assert_alike(case, ours, theirs):
    (low, high), statuses = ranges(case), [answer.status for answer in ours]
    assert statuses == [answer.status for answer in theirs]
    for one, other in zip(ours, theirs, strict=True):
        if one.status != NOTHING:
            assert (
                np.abs(one.action - other.action) <= 1e-5 * (high - low) + resolution(case)
            ).all()


# The forms of a policy. Each plays one episode.


def flat(space, nested):
    return np.hstack([np.ravel(leaf.pick(nested)) for leaf in space.leaves]).astype(float)


def in_python(case, episode, policy=None):
    policy, space, answers = policy or case.policy, case.spaces.observation, []
    policy.reset()
    for readings, advice in episode:
        nested = space.nest([readings[leaf.columns].reshape(leaf.shape) for leaf in space.leaves])
        try:
            action = flat(case.spaces.action, policy(nested, controller_action=advice))
            answers.append(Answer(int(policy.used_fallback), action))
        except UsageError as error:
            assert "nothing is commanded" in str(error)
            answers.append(Answer(NOTHING, None))
    return answers


def in_c(compiled, episode):
    compiled.reset()
    return [Answer(*compiled(*step), compiled.state.copy()) for step in episode]


def in_a_graph(case, model, interface, episodes):
    """All of the episodes, as one batch."""
    *_, state_port = ports = interface["inputs"]
    state, answers = np.zeros([len(episodes), *state_port["shape"]], np.float32), []
    for steps in zip(*episodes, strict=True):
        readings, advice = map(np.array, zip(*steps, strict=True))
        inputs = {"state": state}
        for port, leaf in zip(ports, case.spaces.observation.leaves, strict=False):
            part = readings[:, leaf.columns].reshape(-1, *leaf.shape)
            inputs[port["name"]] = np.where(part % 1, 99, part) if leaf.categorical else part
        inputs["controller_action"] = advice
        outputs = model(
            **{port["name"]: inputs[port["name"]].astype(port["dtype"]) for port in ports}
        )
        outputs = {name: np.array(value) for name, value in outputs.items()}
        parts = {x["name"]: x["invalid"] for x in interface["outputs"] if "path" in x}
        actions = np.hstack([outputs[name].reshape(len(steps), -1) for name in parts]).astype(float)
        statuses, state = outputs["used_fallback"], outputs["next_state"]
        for name, invalid in parts.items():
            np.testing.assert_array_equal(outputs[name][statuses == NOTHING], float(invalid))
        answers.append(list(map(Answer, statuses, actions, state)))
    return list(zip(*answers, strict=True))


def seeds(quick, many):
    return [*quick, *(pytest.param(seed, marks=slow) for seed in many)]


@pytest.mark.parametrize("first", seeds([0], range(50, 1000, 50)))
def test_load_policy_keeps_the_rules_and_acts_as_training_does(first):
    met = set()
    for case in map(Case, range(first, first + 50)):
        for episode in case.episodes(3):
            assert_keeps_the_rules(case, episode, answers := in_python(case, episode))
            met |= {answer.status for answer in answers}
            memory, actor, space = {}, case.policy.actor, case.spaces.action
            for number, ((readings, advice), answer) in enumerate(
                zip(episode, answers, strict=True)
            ):
                if (readings[case.spaces.observation.is_choice] % 1 == 0.5).any():
                    break  # which no simulator's answer can hold
                context = StepContext(
                    0, 0, number, readings, {"controller_action": advice}, memory=memory
                )
                refusal = (
                    pytest.raises(NoCommand) if answer.action is None else contextlib.nullcontext()
                )
                with refusal, np.errstate(all="ignore"):
                    actor.follow(context, action := actor.act(context))
                    assert flat(space, space.unflatten(action)).tolist() == answer.action.tolist()
    assert met == {NOTHING, POLICY, FALLBACK}


@pytest.mark.parametrize("first", seeds([0], range(50, 300, 50)))
def test_a_bad_reading_leaves_no_trace(first):
    """What it was makes no difference. Without a rate limit, nor does that it was there at all."""

    def actions(case, episode, only):
        answers = itertools.compress(in_python(case, episode), only)
        return [answer.action is None or answer.action.tolist() for answer in answers]

    for case in map(Case, range(first, first + 50)):
        for episode in case.episodes(2):
            others = [step._replace(readings=case.bad_readings()) for step in episode]
            pairs = zip(episode, others, strict=True)
            twin = [b if is_bad(case, a) and is_bad(case, b) else a for a, b in pairs]
            everywhere = itertools.repeat(True)
            assert actions(case, twin, everywhere) == actions(case, episode, everywhere)
            if np.isinf(rates(case)).all():
                acted = [answer.status == POLICY for answer in in_python(case, episode)]
                good = [step for step in episode if not is_bad(case, step)]
                kept = [x for x, step in zip(acted, episode, strict=True) if not is_bad(case, step)]
                assert actions(case, good, kept) == actions(case, episode, acted)


@pytest.mark.parametrize("gain", [1e3, 1e20, np.nan])
def test_no_weights_take_an_action_past_the_guards(gain, tmp_path):
    for seed in range(15):
        case = Case(seed, gain)
        for episode in (episodes := case.episodes(2)):
            assert_keeps_the_rules(case, episode, in_python(case, episode), may_overflow=True)
    export_policy(case.policy, tmp_path / "c", "c")
    compiled = CompiledPolicy(tmp_path / "c", case.policy)
    for episode in episodes:
        assert_keeps_the_rules(case, episode, in_c(compiled, episode), may_overflow=True)


@pytest.mark.parametrize("seed", seeds(range(12), range(12, 150)))
def test_c_keeps_the_rules_and_agrees(seed, tmp_path):
    case = Case(seed) if seed % 6 else Case(seed, has_controller=False, increments=True)
    export_policy(case.policy, tmp_path, "c")
    compiled = CompiledPolicy(tmp_path, case.policy, f"-O{2 * (seed % 4 == 3)}")
    for episode in case.episodes(10):
        assert_keeps_the_rules(case, episode, answers := in_c(compiled, episode))
        assert_alike(case, answers, in_python(case, episode))
    if not seed % 3:
        assert (done := run_program(tmp_path)).returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("seed", "name"),
    [
        pytest.param(*each, marks=() if each in QUICK_GRAPHS else slow)
        for each in itertools.product(range(12), ["model", "model.onnx", "model.tflite"])
    ],
)
def test_a_graph_keeps_the_rules_and_agrees(seed, name, tmp_path, said):
    pytest.importorskip("tf2onnx" if name.endswith("onnx") else "tensorflow")
    case = Case(seed, has_controller=bool(seed % 2), increments=not seed % 4)
    export_policy(case.policy, tmp_path / name)
    episodes = case.episodes(40)
    with np.errstate(all="ignore"):
        played = in_a_graph(case, *served(tmp_path / name), episodes)
    for episode, answers in zip(episodes, played, strict=True):
        assert_keeps_the_rules(case, episode, answers)
        assert_alike(case, answers, in_python(case, episode))
    if name == "model":
        loaded = load_policy(tmp_path / name)
        for episode, answers in zip(episodes[:6], played, strict=False):
            assert_alike(case, answers, in_python(case, episode, loaded))
        assert "samples" not in said.text


def test_the_exploring_policy_that_a_run_saves_keeps_the_rules():
    case = Case(3, has_controller=True)
    model = ExportableActor(case.policy.actor, case.policy.names)
    model.assign(case.policy.actor, 0, exploration_noise=5.0)
    step, episodes = model.flat_function(explore=True), case.episodes(20)
    with np.errstate(all="ignore"):
        played = in_a_graph(
            case, lambda **x: step(*x.values()), json.loads(model.interface), episodes
        )
    for episode, answers in zip(episodes, played, strict=True):
        assert_keeps_the_rules(case, episode, answers)
