"""A trained policy as a SavedModel, ONNX, TFLite or C, to run without this package."""

import importlib.util
import io
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from rl_service.envs.spaces import Spaces
from rl_service.errors import RunError, UsageError
from rl_service.exports import ports
from rl_service.exports.c.folder import write_folder
from rl_service.noise import lines_dropped
from rl_service.policies.trained import TrainedPolicy
from rl_service.storage import files

if TYPE_CHECKING:
    from rl_service.exports.graph import ExportableActor

FORMATS = ("saved_model", "onnx", "tflite", "c")
_FOLDERS = ("saved_model", "c")
_ONNX_OPSET = 15
_NOT_IN_LITE = ("uint64",)


def export_policy(policy: TrainedPolicy, output: Path, format: str | None = None) -> None:
    """`output` must be new, and appears whole or not at all."""
    by_suffix = {".onnx": "onnx", ".tflite": "tflite"}.get(output.suffix.lower())
    if output.suffix.lower() in (".c", ".h") and not output.is_dir():
        raise UsageError("A C export is a folder of three files. Give --format=c --output=FOLDER.")
    if output.suffix and not (format or by_suffix or output.is_dir()):
        raise UsageError(
            f"No format has the suffix {output.suffix}. End --output in .onnx or .tflite; for a "
            "SavedModel folder, leave the suffix out or add --format=saved_model."
        )
    format = format or by_suffix or "saved_model"
    if by_suffix not in (None, format):
        raise UsageError(f"{output} is not a name for the format {format}. Change one of the two.")
    is_empty_folder = output.is_dir() and not any(output.iterdir())
    if output.exists() and not (format in _FOLDERS and is_empty_folder):
        raise UsageError(f"{output} already exists. Remove it, or choose another --output.")
    if not next(folder for folder in output.absolute().parents if folder.exists()).is_dir():
        raise UsageError(f"{output} lies inside a file. Choose another --output.")
    if format == "onnx" and not importlib.util.find_spec("tf2onnx"):
        raise UsageError('ONNX export needs the onnx extra: pip install ".[onnx]"')

    if format == "tflite":
        _require_lite_types(policy.actor.spaces)

    try:
        with files.staged(output.absolute()) as temporary:
            if format == "c":
                write_folder(policy, temporary)
            else:
                _write_graph(policy, temporary, format)
    except OSError as error:
        raise RunError(f"Could not write {output}: {error.strerror or error}.") from error


def _write_graph(policy: TrainedPolicy, path: Path, format: str) -> None:
    from rl_service.exports.graph import ExportableActor, saving

    model = ExportableActor(policy.actor, policy.names, policy.plant, is_lite=format == "tflite")
    model.assign(policy.actor, policy.train_step)
    with saving():
        if format == "saved_model":
            model.saver().save(str(path))
            model.describe_in(path)
        else:
            path.write_bytes(_to_onnx(model) if format == "onnx" else _to_tflite(model))


def _require_lite_types(spaces: Spaces) -> None:
    for kind, space in (("observation", spaces.observation), ("action", spaces.action)):
        for leaf in space.leaves:
            if leaf.dtype.name in _NOT_IN_LITE:
                name = f"{kind} {leaf.name!r}" if leaf.path else kind
                raise UsageError(
                    f"The {name} is {leaf.dtype}, which TFLite cannot convert. Export as ONNX or "
                    "SavedModel, or declare it as int64 or float32."
                )


def _to_onnx(model: "ExportableActor") -> bytes:
    import tf2onnx

    function = model.flat_function()
    proto, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=_ONNX_OPSET)
    for port in (*proto.graph.input, *proto.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    proto.metadata_props.add(key=ports.FILE_NAME, value=model.interface.decode())
    return proto.SerializeToString()


def _to_tflite(model: "ExportableActor") -> bytes:
    import tensorflow as tf

    concrete = model.flat_function().get_concrete_function()
    owner = tf.Module()  # without one, the model gets no signature, and so no names
    owner.weights = list(concrete.variables)
    with lines_dropped("^", 1), lines_dropped("^"):  # its count of ops reads like a failure
        converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], owner)
        content = io.BytesIO(converter.convert())
    with zipfile.ZipFile(content, "a") as archive:  # which is how TFLite models carry files
        archive.writestr(zipfile.ZipInfo(ports.FILE_NAME), model.interface)
    return content.getvalue()
