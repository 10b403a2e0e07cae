"""A LoRA adapter in a folder. Source: "PEFT checkpoint format" in PEFT's manual."""

from contextlib import suppress

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from doctor.collect.model.checkpoint import Damaged, read_header, summarized
from doctor.files import read_bytes
from doctor.snapshot.launch_spec import Adapter


class _Config(Struct):
    r: int
    base_model_name_or_path: str | None = None
    rank_pattern: dict[str, int] | None = None


def read_adapter(name: str, folder: str) -> Adapter:
    """What cannot be read is left out, as for an adapter on the hub."""
    adapter = Adapter(name)
    with suppress(OSError, DecodeError, RecursionError, UnicodeError, Damaged):
        config = json.decode(read_bytes(f"{folder}/adapter_config.json"), type=_Config)
        adapter = Adapter(name, config.r, not config.rank_pattern, config.base_model_name_or_path)
        header = read_header(f"{folder}/adapter_model.safetensors")
        adapter = replace(adapter, tensors=summarized([header]))
    return adapter
