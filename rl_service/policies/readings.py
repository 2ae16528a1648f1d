"""What a loaded policy accepts from its caller."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rl_service.envs.spaces import CONTROLLER_ACTION, LARGEST
from rl_service.errors import UsageError


def reading(value: Any, dtype: np.dtype, name: str, may_fail: bool = False) -> np.ndarray:
    """The value in that type. Where a cast would make another reading of it, that is a ValueError
    or, if it `may_fail`, a NaN.
    """
    given = np.asarray(value, np.float64)
    with np.errstate(all="ignore"):
        cast = (given if may_fail else np.asarray(value)).astype(dtype)
    is_finite = np.abs(given) <= LARGEST
    fits = is_finite & (np.isfinite(cast) if dtype.kind == "f" else cast == given)
    if fits.all():
        return cast
    if may_fail:
        return np.where(fits, cast, np.nan)
    problem = f"a value that {dtype} holds" if is_finite.all() else "finite"
    raise ValueError(f"{name} is not {problem}")


def columns_of(
    info: Mapping[str, Any], sizes: Mapping[str, int], rows: int, may_fail: bool = False
) -> dict[str, Any]:
    """Each column that a policy needs, as [rows, size]."""
    columns = {}
    for name, size in sizes.items():
        if name == CONTROLLER_ACTION and name not in info:
            raise UsageError(
                "The policy corrects a controller, so it needs that one's action. Give each call "
                f"{name}=..., load the run with controller=..., or give a command --controller."
            )
        if name not in info:
            raise UsageError(f"The policy needs {name!r} too. Give it as a keyword, or in info.")
        try:
            value = reading(info[name], np.dtype(np.float64), "it", may_fail)
            columns[name] = value.reshape(rows, size)
        except (ValueError, TypeError) as error:
            raise UsageError(f"{name!r} does not fit its {size} number(s): {error}.") from None
    return columns
