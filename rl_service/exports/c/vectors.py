"""policy_test.c: made-up steps, bad readings among them, with what `load_policy` does at each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rl_service.envs.spaces import CONTROLLER_ACTION
from rl_service.exports.c import text
from rl_service.exports.c.source import further_columns, reading_count
from rl_service.policies.actor import Actor
from rl_service.policies.readings import reading
from rl_service.policies.serving import serve_in_numpy
from rl_service.policies.stages.standardise import Standardise

_TOLERANCE = 1e-4  # of an action's range: room for another library's exp, log and tanh
_GOOD_STEPS, _MOST_FAULTS = 8, 24
_TEST = """\
/* Checks policy.c, as your compiler builds it, against rl-service. It exits with 0 if all agree. */

#include "policy.h"

#include <math.h>
#include <stdio.h>

#define UNTOUCHED (-1e300)

typedef struct {{
    int is_first; /* of an episode */
    double readings[POLICY_READINGS];
    double controller_action[POLICY_ACTIONS];
    int status;
    double action[POLICY_ACTIONS];
}} test_step;

{tolerance}

static const test_step STEPS[] = {{
{steps}
}};

int main(void)
{{
    const int count = (int)(sizeof STEPS / sizeof STEPS[0]);
    int failures = 0;
    policy_state state;

    policy_reset(&state);
    for (int n = 0; n < count; n++) {{
        const test_step *step = &STEPS[n];
        double action[POLICY_ACTIONS];
        for (int i = 0; i < POLICY_ACTIONS; i++) {{
            action[i] = UNTOUCHED;
        }}
        if (step->is_first) {{
            policy_reset(&state);
        }}
        const int status = policy_step(&state, step->readings, step->controller_action, action);
        if (status != step->status) {{
            printf("Step %d returned %d, not %d.\\n", n, status, step->status);
            failures++;
        }}
        for (int i = 0; i < POLICY_ACTIONS; i++) {{
            const double expected = step->status < 0 ? UNTOUCHED : step->action[i];
            if (!(fabs(action[i] - expected) <= TOLERANCE[i])) {{
                printf("Step %d: action %d is %.9g, not %.9g.\\n", n, i, action[i], expected);
                failures++;
            }}
        }}
    }}
    printf("%d steps, %d failures.\\n", count, failures);
    return failures != 0;
}}
"""


class _Step(NamedTuple):
    readings: np.ndarray
    controller_action: np.ndarray


def write_test(actor: Actor) -> str:
    space, lines = actor.spaces.action, []
    for episode in _episodes(actor):
        state = None
        for number, step in enumerate(episode):
            action, status, state = serve_in_numpy(actor, _values(actor, step), state)
            action = space.flatten(space.unflatten(np.where(status[0] < 0, space.low, action[0])))
            readings, advice, action = (text.initializer(x.astype(float)) for x in (*step, action))
            entry = f"{{{int(not number)}, {readings}, {advice}, {int(status.item())}, {action}}},"
            lines.append(text.wrapped(entry, 1))
    tolerance = text.initializer(_tolerance(actor))
    return _TEST.format(
        tolerance=text.wrapped(f"static const double TOLERANCE[POLICY_ACTIONS] = {tolerance};"),
        steps="\n".join(lines),
    )


def _episodes(actor: Actor) -> Iterator[list[_Step]]:
    """One with no fault, one that begins blind, and then one for each fault."""
    draw = np.random.default_rng(0)
    yield _usual_steps(actor, draw, _GOOD_STEPS)
    steps = _usual_steps(actor, draw, 5)
    for blind in (0, 1, 3):
        steps[blind].readings[:] = np.nan
    for blind in (0, 3, 4):
        steps[blind].controller_action[:] = np.nan
    yield steps
    faults = list(_faults(actor))
    for index in sorted(draw.permutation(len(faults))[:_MOST_FAULTS]):
        steps, (column, value) = _usual_steps(actor, draw, 3), faults[index]
        steps[1].readings[column] = value
        yield steps


def _faults(actor: Actor) -> Iterator[tuple[int, float]]:
    space, guard = actor.spaces.observation, actor.chain.guard
    for number, value in enumerate((np.nan, np.inf, -np.inf, 1e300)):
        yield number % reading_count(actor.spaces), value
    for column in range(space.size):
        if space.is_choice[column]:
            yield from ((column, space.high[column] + 1), (column, space.low[column] + 0.5))
        for ends, sign in zip(guard.valid if guard else (), (-1, 1), strict=False):
            if abs(end := ends[column]) < 1e30:
                yield column, end + sign * (1 + abs(end) / 100)


def _usual_steps(actor: Actor, draw: np.random.Generator, count: int) -> list[_Step]:
    """Near what training met, if that is known. Far from it, a correction would fade to nothing."""
    chain, space, actions = actor.chain, actor.spaces.observation, actor.spaces.action
    low, high = np.clip([space.low, space.high], *chain.screen.bounds).astype(float)
    is_bounded = high - low < 1e9
    centre = np.where(is_bounded, (low + high) / 2, np.clip(0, low, high))
    spread = np.where(is_bounded, (high - low) / 4, 1)
    if Standardise.kind in chain.spec:
        places = [np.argmax(chain.origins == column) for column in range(space.size)]
        mean, scale = chain.statistics()[Standardise.kind][:, places]
        centre, spread = np.where(space.is_choice, [centre, 4 * spread], [mean, 1 / scale])

    def walk(size: int) -> np.ndarray:
        return 0.3 * draw.normal(size=size) + 0.02 * draw.normal(size=(count, size)).cumsum(axis=0)

    readings = np.clip(centre + spread * walk(space.size), low, high)
    for leaf in (leaf for leaf in space.leaves if leaf.dtype.kind != "f"):
        readings[:, leaf.columns] = readings[:, leaf.columns].round()
    low, high = chain.guard.range if chain.guard else (actions.low, actions.high)
    advice = np.clip((low + high + (high - low) * walk(actions.size)) / 2, low, high)
    readings = np.c_[readings, walk(sum(further_columns(actor.spaces).values()))]
    return list(map(_Step, readings, np.where(actions.is_choice, advice.round(), advice)))


def _values(actor: Actor, step: _Step) -> dict[str, np.ndarray]:
    space, given = actor.spaces.observation, step.readings[None]
    parts = [reading(given[:, x.columns], x.dtype, x.name, may_fail=True) for x in space.leaves]
    values, start = {"observation": np.hstack(parts)}, space.size
    if actor.chain.has_controller:
        values[CONTROLLER_ACTION] = step.controller_action[None]
    for name, size in further_columns(actor.spaces).items():
        values[name], start = given[:, start : start + size], start + size
    return values


def _tolerance(actor: Actor) -> np.ndarray:
    """No finer than an action's own type resolves. A choice has to be the same one."""
    space = actor.spaces.action
    low, high = actor.chain.guard.range if actor.chain.guard else (space.low, space.high)
    tolerance, size = np.zeros(space.size), np.maximum(np.abs(low), np.abs(high))
    for leaf in (leaf for leaf in space.leaves if not leaf.categorical):
        resolution = np.spacing(size.astype(np.float16 if leaf.dtype == np.float16 else np.float32))
        tolerance[leaf.columns] = (_TOLERANCE * (high - low) + 2 * resolution)[leaf.columns]
    return tolerance
