"""Refusals that come before Ray is loaded, and so need no namespace."""

import sys

import pytest

from rl_service.collection.ray_worker import join_cluster
from rl_service.errors import UsageError


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)


@pytest.mark.parametrize(
    "address",
    [
        None,
        "",
        "local",
        "auto",
        "localhost",
        ":6379",
        "localhost:0",
        "localhost:99999",
        "ray://x:1",
    ],
)
def test_only_a_host_and_port_is_accepted(address):
    with pytest.raises(UsageError, match="never start one"):
        join_cluster(address)


def test_a_missing_extra_is_named():
    with pytest.raises(UsageError, match=r"Ray is not installed.*\[ray\]"):
        join_cluster("127.0.0.1:6379")
