"""A real Ray head, and its drivers, inside a network namespace that holds only loopback.

By default Ray contacts cloud metadata services and looks up its route to a public DNS server.
Both are turned off here, and the namespace would stop them anyway.
"""

import contextlib
import importlib.util
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

ADDRESS = "127.0.0.1:6379"  # always free, since the namespace is new

_TESTS = Path(__file__).parents[1]
_SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])
_LOOPBACK_UP = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_NEW_NAMESPACE = ["unshare", "--map-root-user", "--net", *_LOOPBACK_UP]


def obstacle():
    """Why no head can be started here, or None."""
    if not importlib.util.find_spec("ray"):
        return "Ray is not installed"
    for program in ("unshare", "nsenter", "ip"):
        if not shutil.which(program, path=_SEARCH_PATH):
            return f"Ray is only run in a network namespace, and making one needs `{program}`"
    environment = os.environ | {"PATH": _SEARCH_PATH}
    trial = subprocess.run([*_NEW_NAMESPACE, "true"], env=environment, capture_output=True)
    if trial.returncode:
        reason = trial.stderr.decode().strip()
        return f"Ray is only run in a network namespace, and none can be made here: {reason}"
    return None


class RayHead:
    """Run a driver as `[*head.enter, ...]` with `env=head.environment`."""

    def __init__(self, cpus):
        self._home = tempfile.mkdtemp(prefix="ray", dir="/tmp")  # socket paths must be short
        Path(self._home, "ray_bootstrap_config.yaml").write_text("{}")  # no metadata probe
        shared = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | {
            "HOME": self._home,
            "PATH": _SEARCH_PATH,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_TMPDIR": self._home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # no look-up of the route outside
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        self.environment = shared | {"PYTHONPATH": f"{_TESTS.parent}{os.pathsep}{_TESTS}"}
        # The node has the product but not the tests' environments, as a user's would.
        node = {"PYTHONPATH": str(_TESTS.parent), "RAY_enable_worker_prestart": "0"}
        self._process = subprocess.Popen(
            [*_NEW_NAMESPACE, sys.executable, "-P", __file__, str(cpus)],
            env=shared | node | {"RAY_prestart_worker_first_driver": "0"},
            cwd=self._home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        target = f"--target={self._process.pid}"
        self.enter = ["nsenter", target, "--user", "--net", "--preserve-credentials"]

    def __enter__(self):
        if b"ready\n" not in self._process.stdout:
            self.__exit__()
            raise RuntimeError("The Ray head did not start.")
        return self

    def __exit__(self, *_):
        with self._process:  # closes its stdin, and waits
            pass
        shutil.rmtree(self._home, ignore_errors=True)

    def actors(self):
        found = []
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "".join(process.cmdline()).startswith("ray::EnvActor"):
                    found.append(process)
        return found


def _serve(cpus):
    """Runs the head until stdin closes, which it does even if the tests are killed."""
    assert [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"]
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    Node.start_api_server = lambda *_, **__: None  # the source of the metadata probe
    try:
        parameters = RayParams(
            node_ip_address="127.0.0.1",
            gcs_server_port=int(ADDRESS.partition(":")[2]),
            num_cpus=cpus,
            num_gpus=0,
            object_store_memory=100 << 20,
            include_dashboard=False,
            include_log_monitor=False,
            no_monitor=True,
        )
        Node(parameters, head=True, shutdown_at_exit=False)
        print("ready", flush=True)
        sys.stdin.read()
    finally:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


def _is_up(interface):
    return psutil.net_if_stats()[interface].isup


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
