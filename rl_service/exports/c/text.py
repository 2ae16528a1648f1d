"""Numbers and users' words as C source."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rl_service.networks.ops import LARGEST

WIDTH, INDENT = 100, "    "
_LONGEST_NAME = 40  # with its prefix, within the 63 characters that every compiler tells apart
_LONGEST_QUOTE = 200
# Within a comment's start, its end, or a trigraph.
_BETWEEN_MARKS = re.compile(r"(?<=/)(?=\*)|(?<=\*)(?=/)|(?<=\?)(?=\?)")


def c_type(dtype: np.dtype) -> str:
    return {"float32": "float", "float64": "double"}.get(dtype.name, "int")


def literal(value: Any) -> str:
    """The shortest text that reads back as that NumPy number, in its own type."""
    if np.isnan(value):
        return "NAN"
    if np.isinf(value):
        return "-INFINITY" if value < 0 else "INFINITY"
    if value.dtype == np.float32 and abs(value) == LARGEST:
        return "-LARGEST" if value < 0 else "LARGEST"  # which policy.c defines
    return str(value) + "f" * (value.dtype == np.float32)


def initializer(values: np.ndarray) -> str:
    parts = map(literal if values.ndim == 1 else initializer, values)
    return "{" + ", ".join(parts) + "}"


def wrapped(code: str, depth: int = 0, hanging: int = 1) -> str:
    return textwrap.fill(
        code,
        WIDTH,
        initial_indent=INDENT * depth,
        subsequent_indent=INDENT * (depth + hanging),
        break_long_words=False,
        break_on_hyphens=False,
    )


def quoted(words: str) -> str:
    """For a comment, which nothing in it can end, continue or garble."""
    return _BETWEEN_MARKS.sub(r"\\", repr(words[:_LONGEST_QUOTE]))


def identifier(words: str) -> str:
    """Their ASCII letters and digits, which may be none."""
    apart = re.sub("(?<=[a-z])(?=[A-Z])", "_", words)
    return "_".join(re.findall("[A-Za-z0-9]+", apart))[:_LONGEST_NAME].rstrip("_").lower()


def constant_names(prefix: str, names: Iterable[str]) -> Sequence[str]:
    """All different. One that would be empty or taken ends in its index."""
    taken: dict[str, None] = {}
    for index, name in enumerate(names):
        constant = f"{prefix}_{identifier(name) or index}".upper()
        while constant in taken:
            constant += f"_{index}"
        taken[constant] = None
    return list(taken)
