"""What a report shows first, and what its charts hold."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import verdict_kit as kit
from rl_service import ExperimentEvaluator
from rl_service.envs.heater import PID
from rl_service.episodes.files import read_episodes
from rl_service.evaluation.measures import is_amount
from rl_service.reports.charts import draw_course, run_look, time_axis

PLANT = {
    "period": "5 s",
    "readings": {"outlet": {"unit": "°C", "tracks": "setpoint"}},
    "limits": {"element": {"max": 90, "unit": "°C"}, "outlet": {"max": 70}},
}


def test_the_page_leads_with_the_outcome_and_then_the_worst_episode(tmp_path, monkeypatch):
    drawn = kit.drawn_charts(monkeypatch)
    evaluator = ExperimentEvaluator(PID(gain=5), env="rl_service/Heater-v0", plant=PLANT)
    result = evaluator.evaluate(6, baseline=PID(), output_dir=tmp_path)
    first_screen, _, rest = (tmp_path / "report.html").read_text().partition("</header>")
    for words in ("Not passed", "1 of 2 requirements met", "element at most 90 °C", "95% interval"):
        assert words in first_screen
    assert f"({result.gain_share:+.1%})" in first_screen

    episodes = list(read_episodes(tmp_path / "policy_episodes.msgpack"))
    elements = np.array([[info["element"] for info in each.infos] for each in episodes])
    worst = (elements[:, 1:] > 90).sum(axis=1).argmax()
    assert f"Episode {worst + 1} of 6: it broke limits" in rest.partition("</section>")[0]
    ours, _, limit = drawn["element (°C)"].lines
    assert (ours.get_ydata() == elements[worst]).all() and limit.get_ydata()[0] == 90
    ours, theirs, target, _ = drawn["outlet (°C)"].lines
    assert (target.get_ydata() == episodes[worst].observations[:, 1]).all()
    assert ours.get_linestyle() != theirs.get_linestyle() and ours.get_xdata()[-1] == 10
    assert rest.index("last_power") < rest.index(">flow") < rest.index(">inlet")

    assert "element: mean a step" in drawn and "energy_kwh: total of an episode" in drawn
    assert f"{result.info['element']['sum']:,.2f}" not in rest + str(result)
    assert result.to_json()["info_range"]["element"][1] == elements[:, 1:].max()


def test_only_what_is_named_as_an_amount_is_summed():
    amounts = (
        "energy_kwh",
        "cost",
        "zone.gasCost",
        "carbon_kg",
        "discomfort_kelvin_hours",
        "use_kWh",
    )
    levels = "T", "element", "energy_price", "fuel_temp", "flow_kg/s", "total_cost", "power_kw"
    assert all(map(is_amount, amounts)) and not any(map(is_amount, levels))


@pytest.mark.parametrize(("hours", "tick"), [(10, 2), (24, 3), (72, 12), (168, 24)])
def test_hours_are_ticked_as_a_clock_has_them(hours, tick):
    axes = Figure().add_subplot(xlim=(0, hours))
    assert time_axis(axes, hours * 3600, "then") == 3600
    assert set(np.diff(axes.get_xticks())) == {tick}


def test_a_long_course_is_thinned_and_keeps_its_peak():
    axes, values = Figure().add_subplot(), np.zeros(100_000)
    values[[77_777, 77_778]] = 5, np.nan
    draw_course(axes, np.arange(len(values)), values, run_look(0))
    assert len(axes.lines[0].get_ydata()) < 2_000 and axes.lines[0].get_ydata().max() == 5
