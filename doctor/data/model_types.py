"""Which releases of transformers, and of vLLM by itself, can read each type of model."""

import pkgutil
from functools import cache

from msgspec import Struct, json


class ModelTypes(Struct):
    """The contents of `model_types.json`, by `model_type`."""

    transformers: dict[str, str]
    """The first release that has it."""
    vllm: dict[str, str]
    """The spans of the releases that may read it without transformers."""


@cache
def model_types() -> ModelTypes:
    return json.decode(pkgutil.get_data(__name__, "model_types.json") or b"", type=ModelTypes)
