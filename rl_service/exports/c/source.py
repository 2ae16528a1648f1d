"""policy.c: the step that `load_policy` takes, between arrays of doubles."""

import functools
import itertools
import re
from collections.abc import Iterator

import numpy as np

from rl_service.envs.spaces import CONTROLLER_ACTION, FlatSpace, Spaces
from rl_service.exports.c import rows
from rl_service.exports.c.ops import FUNCTIONS, COps
from rl_service.exports.c.program import Program, lines
from rl_service.exports.c.rows import DOUBLE, FLOAT, Argument, Row, for_each
from rl_service.policies.actor import Actor
from rl_service.policies.serving import Network, serve

STEP = """\
int policy_step(policy_state *state, const double *readings, const double *controller_action,
                double *action)"""

_FRAME_BYTES = 512  # for what a compiler saves and spills beside the variables
_OPS = COps()
_FUNCTIONS = FUNCTIONS | {
    "if_whole": """/* A count or a choice that its type cannot hold is a bad reading. */
static double if_whole(double x, double low, double high)
{
    return x >= low && x <= high && x == floor(x) ? x : (double)NAN;
}""",
    "to_half": """/* The nearest number of 16 bits, which is the type that the plant declares. */
static double to_half(double x)
{
    int exponent;
    if (!(fabs(x) < 65520.0)) {
        return (double)NAN;
    }
    (void)frexp(x, &exponent);
    exponent = exponent < -13 ? -24 : exponent - 11;
    return ldexp(rint(ldexp(x, -exponent)), exponent);
}""",
}
_HEAD = """/* Written by rl-service export-policy. policy.h says how to call it. */

#include "policy.h"

#include <math.h>

#if defined(__FAST_MATH__) || defined(_M_FP_FAST) || \\
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Fast math removes the tests for bad readings. Compile policy.c with -fno-fast-math."
#endif

#define LARGEST 3.4028235e+38f /* finite float */

typedef char policy_needs_a_double_of_64_bits[sizeof(double) >= 8 ? 1 : -1];"""
_RESET = """void policy_reset(policy_state *state)
{
    const policy_state start = {{0}};
    *state = start;
}"""


def further_columns(spaces: Spaces) -> dict[str, int]:
    """What stages read from `info`. In C these follow the observation, in `readings`."""
    return {name: size for name, size in spaces.columns.items() if name != CONTROLLER_ACTION}


def reading_count(spaces: Spaces) -> int:
    return spaces.observation.size + sum(further_columns(spaces).values())


def write_source(actor: Actor) -> tuple[str, int]:
    """The text, and a bound on the stack that a step takes."""
    chain, spec = actor.chain, actor.network.spec
    state = Argument("state->values", chain.state_size, FLOAT) if chain.state_size else None
    outputs = functools.partial(spec.apply, _OPS, layers=actor.network.layers)
    network = Network(outputs, actor.head, chain.statistics())
    action, status, after = serve(chain, network, _OPS, inputs(actor.spaces), state)
    results = {"action": command(actor.spaces.action, action)}
    if state is not None:
        results[state.name] = after

    program = Program([status, *results.values()])
    returned = program.element(status)()

    def copy(name: str) -> list[str]:
        source = program.element(results[name])
        return for_each(results[name].size, lambda i: f"{name}[{i}] = {source(i)};")

    unused = ["state"] * (state is None) + [CONTROLLER_ACTION] * (not chain.has_controller)
    statements = [
        *(f"(void){name};" for name in unused),
        *program.statements[not unused :],
        *("", f"if ({returned} < 0.0f) {{", ["return -1;"], "}"),
        *itertools.chain(*map(copy, results)),
        f"return {returned} > 0.0f;",
    ]
    step = "\n".join([STEP, "{", *lines(statements), "}"])
    functions = [code for name, code in _FUNCTIONS.items() if re.search(rf"\b{name}\(", step)]
    parts = [_HEAD, *functions, _RESET, *program.tables, step]
    return "\n\n".join(parts) + "\n", program.stack_bytes + _FRAME_BYTES


def inputs(spaces: Spaces) -> dict[str, Row]:
    readings, parts = Argument("readings", reading_count(spaces), DOUBLE), []
    for dtype, columns in _by_type(spaces.observation):
        part = readings[:, columns]
        if dtype.kind != "f":
            ends = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            part = rows.call("if_whole", part, *ends)
        parts.append(_OPS.cast(rows.call("to_half", part) if dtype == np.float16 else part))
    values, start = {"observation": _OPS.join(parts)}, spaces.observation.size
    for name, size in further_columns(spaces).items():
        values[name], start = readings[:, start : start + size], start + size
    if size := spaces.columns.get(CONTROLLER_ACTION, 0):
        given = Argument(CONTROLLER_ACTION, size, DOUBLE)
        values[CONTROLLER_ACTION] = rows.operation(f"{given.name} ? {{}} : (double)NAN", given)
    return values


def command(space: FlatSpace, action: Row) -> Row:
    """Each value as its own type holds it."""
    action, parts = _OPS.cast(action, space.dtype), []
    for dtype, columns in _by_type(space):
        part = action[:, columns]
        part = _OPS.cast(_OPS.cast(part) if dtype == FLOAT else part, DOUBLE)
        if dtype not in (FLOAT, DOUBLE):
            part = rows.call("to_half" if dtype.kind == "f" else "trunc", part)
        parts.append(part)
    return _OPS.join(parts)


def _by_type(space: FlatSpace) -> Iterator[tuple[np.dtype, slice]]:
    for dtype, group in itertools.groupby(space.leaves, lambda leaf: leaf.dtype):
        leaves = list(group)
        yield dtype, slice(leaves[0].columns.start, leaves[-1].columns.stop)
