"""The types that an option may be declared with."""

import dataclasses

import pytest

from rl_service.config.options import convert_all, option
from rl_service.config.schedule import Schedule
from rl_service.config.text import parse_yaml


@dataclasses.dataclass(frozen=True)
class Options:
    switch: bool | None = option(None, "")
    rate: Schedule | None = option(None, "", minimum=0)
    widths: tuple[int, ...] | None = option(None, "", minimum=1)
    mode: str = option("auto", "", choices=("auto", "on", "off"))

    def __post_init__(self):
        convert_all(self)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("switch", "no", False),
        ("rate", "3e-4", Schedule.parse(0.0003)),
        ("widths", "8, 4", (8, 4)),
        ("mode", "on", "on"),
        ("mode", "True", "on"),
        ("mode", "OFF", "off"),
        ("mode", "false", "off"),
        ("mode", "auto", "auto"),
    ],
)
def test_a_flag_and_yaml_give_the_same_value(name, text, value, caplog):
    assert getattr(Options(**{name: text}), name) == value
    assert getattr(Options(**parse_yaml(f"{name}: {text}", "config")), name) == value
    assert not caplog.records


def test_an_optional_value_stays_unset():
    assert dataclasses.astuple(Options()) == (None, None, None, "auto")
