"""Exports, run by what they say of themselves."""

import json
import zipfile

import numpy as np
import pytest
import tensorflow as tf

from rl_service import load_policy
from rl_service.cli.main import run_command
from rl_service.exports.ports import FILE_NAME


def export(run_dir, name):
    output = run_dir.parent / name
    assert run_command(["export-policy", f"--run_dir={run_dir}", f"--output={output}"]) == 0
    return output


def served(path):
    """A function of named arrays, and the description that the export carries."""
    if path.suffix == ".tflite":
        text = zipfile.ZipFile(path).read(FILE_NAME)
        return tf.lite.Interpreter(str(path)).get_signature_runner(), json.loads(text)
    if path.suffix == ".onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        text = session.get_modelmeta().custom_metadata_map[FILE_NAME]
        return lambda **x: dict(zip(names, session.run(None, x), strict=True)), json.loads(text)
    model = tf.saved_model.load(str(path))
    text = (path / "assets.extra" / FILE_NAME).read_text()
    return lambda **x: model.signatures["serving_default"](**x), json.loads(text)


def assert_exports_act_as_the_policy(run_dir, env, names=("model", "model.onnx", "model.tflite")):
    """Driven only by what each export says of itself, through an episode."""
    policy = load_policy(run_dir)
    for name in names:
        call, interface = served(export(run_dir, name))
        ports = {port["name"]: port for port in interface["inputs"]}
        state = (
            {"state": np.zeros([1, *ports.pop("state")["shape"]], "f")} if "state" in ports else {}
        )
        policy.reset()
        observation, info = env.reset(seed=0)
        for _ in range(5):
            inputs = {
                n: np.reshape(info[port["path"][0]], (1, -1))
                if not n.startswith("observation")
                else pick(observation, port["path"])[None]
                for n, port in ports.items()
            }
            outputs, action = call(**inputs, **state), policy(observation, info)
            for port in interface["outputs"]:
                found = np.asarray(outputs[port["name"]])
                assert (list(found.shape[1:]), found.dtype) == (port["shape"], port["dtype"])
                if "path" in port:
                    np.testing.assert_allclose(found[0], pick(action, port["path"]), 1e-4, 1e-4)
                elif port["name"] == "next_state":
                    state = {"state": found}
            observation, *_, info = env.step(action)
    return interface


def pick(nested, path):
    return pick(nested[path[0]], path[1:]) if path else nested
