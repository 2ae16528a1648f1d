"""Building a backend or a sampler that may be the user's own."""

from collections.abc import Callable
from typing import Any

from rl_service.errors import USER_CODE_ERRORS, UsageError, describe


def plug_in(name: str, build: Callable[[], Any], protocol: type, contract: str) -> Any:
    try:
        built = build()
    except USER_CODE_ERRORS as error:
        raise UsageError(f"Could not build {name}: {describe(error)}. {contract}") from error
    if not isinstance(built, protocol):
        raise UsageError(f"{name} is not a {protocol.__name__}. {contract}")
    return built
