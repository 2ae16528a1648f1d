"""An evaluation in words and rows, for the terminal and for the report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rl_service.evaluation.statistics import FEWEST_FOR_A_VERDICT, Difference
from rl_service.evaluation.tables import Rows, aligned, counted, difference_cells, number

if TYPE_CHECKING:
    from rl_service.evaluation.results import Evaluation, Scores

HEADINGS = {"sum": "Mean total an episode", "mean": "Mean a step", "last": "At the last step"}
CAPTIONS = {"sum": "total of an episode", "last": "at the last step"}
ABOUT_MEASURES = (
    "The numbers and flags in the simulator's info, in its own units. A flag is 0 or 1."
)
ONE_SCENARIO = (
    "All episodes were identical, so the simulator seems to ignore its seed. They count as one, "
    "and there is no confidence interval. Have reset() use its seed."
)


def as_text(result: "Evaluation") -> str:
    lines = [setting(result)]
    lines += [f"{role + ':':10}{side.label}" for role, side in result.sides.items()]
    lines += ["", *aligned(return_rows(result) + measure_rows(result)[1:])]
    closing = [*caveats(result), *([conclusion(result)] if result.baseline else [])]
    return "\n".join([*lines, "", *closing] if closing else lines)


def setting(result: "Evaluation") -> str:
    return f"{counted(len(result.traces), 'episode')} of {result.env.env}, seed {result.seed}"


def return_rows(result: "Evaluation") -> Rows:
    sides = result.sides.values()
    figures = [side.to_json() for side in sides]

    def row(name: str, key: str, difference: Difference | None = None) -> list[str]:
        return [name, *(number(each[key]) for each in figures), *difference_cells(difference)]

    faults = [["Episodes ended by a fault", *(str(side.faults) for side in sides)]]
    return [
        _header(result),
        *(faults if any(side.faults for side in sides) else []),
        row("Mean return", "mean_return", result.difference),
        row("  standard deviation", "std_return"),
        row("  minimum", "min_return"),
        row("  maximum", "max_return"),
        row("Mean length", "mean_length"),
    ]


def measure_rows(result: "Evaluation") -> Rows:
    sides, rows = result.sides.values(), [_header(result)]
    names = list(dict.fromkeys(name for side in sides for name in side.info))
    flags = set().union(*(side.flags for side in sides))
    for statistic, heading in HEADINGS.items():
        shown = [name for name in names if statistic in telling(name in flags)]
        rows += [[heading]] if shown else []
        for name in shown:
            values = [number(side.info.get(name, {}).get(statistic)) for side in sides]
            difference = result.measure_differences.get(name, {}).get(statistic)
            rows.append([f"  {name}", *values, *difference_cells(difference)])
    return rows


def telling(is_flag: bool) -> tuple[str, str]:
    """The statistics worth a row, the more telling first. The JSON has all three."""
    return ("last", "mean") if is_flag else ("sum", "mean")


def caveats(result: "Evaluation") -> list[str]:
    notes = [ONE_SCENARIO] if result.has_one_scenario else []
    for role, side in result.sides.items():
        if side.faults:
            notes.append(fault_note(f"The {role.lower()}", [side]))
    return notes


def fault_note(subject: str, runs: Sequence["Scores"]) -> str:
    traces, price = [trace for run in runs for trace in run.traces], runs[0].fault_reward
    reasons = [trace.fault for trace in traces if trace.fault]
    fate = "are in no mean" if price is None else f"end with a reward of {price:g}"
    return (
        f"{subject} met a fault in {len(reasons):,} of {counted(len(traces), 'episode')}, which "
        f"{fate}. The first: {reasons[0]}."
    )


def conclusion(result: "Evaluation") -> str:
    pairs, difference = result.pairs, result.difference
    if not result.baseline:
        over = counted(sum(each is not None for each in result.returns), "episode")
        if result.mean_return is None:
            return "The policy finished no episode without a fault."
        return f"The policy's mean return is {number(result.mean_return)}, over {over}."
    wins = sum(ours > theirs for ours, theirs in pairs)
    record = f"It has the higher return in {wins} of {counted(len(pairs), 'episode')}."
    if result.verdict != "inconclusive":
        return f"The policy is {result.verdict} than the baseline. {record}"
    if difference and result.has_one_scenario:
        gain = number(difference.mean, "+")
        return f"No verdict from one scenario. In it, the policy less the baseline is {gain}."
    if len(pairs) < FEWEST_FOR_A_VERDICT:
        whole = " that both finish" * (len(pairs) < len(result.traces))
        return f"No verdict: that takes {FEWEST_FOR_A_VERDICT} episodes or more{whole}."
    if difference and difference.sign:
        leader = "policy" if difference.sign > 0 else "baseline"
        return f"No verdict: the {leader} has the higher mean return, but also more faults."
    return f"No verdict on the policy: the interval includes zero. {record}"


def _header(result: "Evaluation") -> list[str]:
    return ["", *result.sides, *(["Difference", "95% interval"] if result.baseline else [])]
