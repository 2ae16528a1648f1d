import numpy as np

from rl_service.evaluation.measures import MOST_MEASURES, InfoMeasures, averaged
from rl_service.storage.state import join, split


def test_numbers_and_flags_have_a_sum_a_mean_and_a_last_value():
    measures = InfoMeasures()
    measures.add(0, {"kwh": 1, "ok": False, "zone": {"t": np.array([2.0])}, "time": 5, "s": "a"})
    measures.add(1, {"kwh": 100})
    measures.add(0, {"kwh": 4.0, "ok": True, "row": np.zeros(2), "big": 10**400})
    measures.add(0, {"kwh": float("nan"), "ok": True, "none": None, "far": 1.7e308})
    assert measures.finish(0) == {
        "kwh": {"sum": 5, "mean": 2.5, "last": 4},
        "ok": {"sum": 2, "mean": 2 / 3, "last": 1},
        "zone.t": {"sum": 2, "mean": 2, "last": 2},
    }
    assert measures.finish(0) == {} and measures.finish(1)["kwh"]["sum"] == 100


def test_running_sums_survive_a_checkpoint():
    before, after = InfoMeasures(), InfoMeasures()
    before.add(3, {"z": 0.1, "$a": True})
    after.load_state_dict(join(*split(before.state_dict())))
    for each in (before, after):
        each.add(3, {"z": 0.2})
    assert list(after.finish(3).items()) == list(before.finish(3).items())
    assert after.is_flag("$a") and not after.is_flag("z")


def test_the_cap_on_names_is_said_once(said):
    measures = InfoMeasures()
    for step in range(3 * MOST_MEASURES):
        measures.add(0, {"steady": 1, f"alarm {step}": 1})
    summary = measures.finish(0)
    assert len(summary) == MOST_MEASURES and summary["steady"]["sum"] == 3 * MOST_MEASURES
    assert said.text.count("not measured") == 1


def test_an_episode_without_a_measure_counts_in_its_sum_only():
    episodes = [{"fine": {"sum": 6, "mean": 3, "last": 2}}, {}]
    assert averaged(episodes) == {"fine": {"sum": 3, "mean": 3, "last": 2}}
