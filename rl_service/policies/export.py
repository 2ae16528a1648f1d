"""A trained policy as a SavedModel, ONNX or TFLite model that runs without this package."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rl_service.errors import RunError, UsageError
from rl_service.policies.trained import TrainedPolicy
from rl_service.storage import files

if TYPE_CHECKING:
    from rl_service.policies.exportable import ExportableActor

FORMATS = ("saved_model", "onnx", "tflite")
_ONNX_OPSET = 15


def export_policy(policy: TrainedPolicy, output: Path, format: str | None = None) -> None:
    """`output` must be new, and appears whole or not at all."""
    by_suffix = {".onnx": "onnx", ".tflite": "tflite"}.get(output.suffix.lower())
    format = format or by_suffix or "saved_model"
    if by_suffix not in (None, format):
        raise UsageError(f"{output} is not a name for the format {format}. Change one of the two.")
    is_empty_folder = output.is_dir() and not any(output.iterdir())
    if output.exists() and not (format == "saved_model" and is_empty_folder):
        raise UsageError(f"{output} already exists. Remove it, or choose another --output.")
    if not next(folder for folder in output.absolute().parents if folder.exists()).is_dir():
        raise UsageError(f"{output} lies inside a file. Choose another --output.")
    if format == "onnx" and not importlib.util.find_spec("tf2onnx"):
        raise UsageError('ONNX export needs the onnx extra: pip install ".[onnx]"')

    import tensorflow as tf

    from rl_service.policies.exportable import ExportableActor, saving_quietly

    model = ExportableActor(policy.actor)
    model.assign(policy.actor, policy.train_step)
    with files.staged(output.absolute()) as temporary, saving_quietly():
        if format == "saved_model":
            try:
                model.saver().save(str(temporary))
            except tf.errors.OpError as error:  # how TensorFlow reports a full disk
                raise RunError(f"Could not write {output}: {error.message}") from error
        else:
            temporary.write_bytes(_to_onnx(model) if format == "onnx" else _to_tflite(model))


def _to_onnx(model: "ExportableActor") -> bytes:
    import tf2onnx

    function = model.flat_function()
    proto, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=_ONNX_OPSET)
    for port in (*proto.graph.input, *proto.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    return proto.SerializeToString()


def _to_tflite(model: "ExportableActor") -> bytes:
    import tensorflow as tf

    # TFLite can cast to and from float64, but has no arithmetic in it.
    function = model.flat_function(arithmetic=tf.float32)
    concrete = function.get_concrete_function()
    owner = tf.Module()  # without one, the model gets no signature, and so no names
    owner.weights = list(concrete.variables)
    with _silenced():
        return tf.lite.TFLiteConverter.from_concrete_functions([concrete], owner).convert()


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The converter's C++ prints a count of "non-converted" ops that reads like a failure."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with open(os.devnull, "wb") as nowhere:
            for descriptor in saved:
                os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)
