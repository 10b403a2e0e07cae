"""Stand-ins for weight files and for their download: only headers are read or fetched.

Source: the format in the README of huggingface/safetensors, and "Understand caching" in the manual
of huggingface_hub.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import json
import os
import re
import shutil
import sys
import zipfile
from typing import Any, Iterable, Iterator

from .. import hooks, stages

_DTYPES = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "BOOL": "bool",
    "I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8", "C64": "complex64",
    "U64": "uint64", "U32": "uint32", "U16": "uint16", "U8": "uint8",
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip
WEIGHT_FILE = re.compile(r"\.(?:safetensors|bin|pth?|gguf|ckpt|onnx|h5|msgpack|tensors|nemo)$")
# Adapters are fetched whole, and a trainer leaves these beside them.
_OF_A_TRAINER = [
    "*training_args.bin",
    "*optimizer.*",
    "*scheduler.*",
    "*rng_state*",
    "checkpoint-*",
]
_EXPERT = re.compile(r"(.*\.experts\.)(0|[1-9]\d*)(\..*)")
_MOST_HEADER_BYTES, _FIRST_BYTES = 100_000_000, 1 << 18


def install(caches: list[str]) -> None:
    """`caches` are the user's. They are read through links, and `HF_HUB_CACHE` is written to."""
    loader = "vllm.model_executor.model_loader*"
    hooks.replace(loader, "*safetensors_weights_iterator", lambda _: _tensors_in)
    hooks.replace(loader, "instanttensor_weights_iterator", lambda _: _tensors_in)
    hooks.replace(loader, "*pt_weights_iterator", lambda _: _tensors_in)
    hooks.replace(loader, "initialize_*dummy_weight*", lambda _: hooks.returning())
    for name in ("hf_hub_download", "snapshot_download", "try_to_load_from_cache"):
        hooks.replace("huggingface_hub.*download", name, lambda f: _without_weights(f, caches))


def install_in_worker() -> None:
    """Adapters, and a few models, open their files themselves."""
    real = importlib.import_module("safetensors").safe_open
    for name, module in list(sys.modules.items()):
        if name.startswith(("safetensors", "vllm")) and vars(module).get("safe_open") is real:
            vars(module)["safe_open"] = PlayedFile


class PlayedFile:
    """What `safetensors.safe_open` returns."""

    def __init__(self, filename: str, *_: object, **__: object) -> None:
        with open(filename, "rb") as file:
            length = int.from_bytes(file.read(8), "little")
            try:
                self.header = json.loads(file.read(length if length < _MOST_HEADER_BYTES else 0))
            except ValueError:
                raise stages.StandInLimit(f"{filename} has no safetensors header") from None
        self._metadata = self.header.pop("__metadata__", None)

    def __enter__(self) -> PlayedFile:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def metadata(self) -> Any:
        return self._metadata

    def keys(self) -> list[str]:
        return sorted(self.header)

    offset_keys = keys

    def get_tensor(self, name: str) -> Any:
        torch, entry = importlib.import_module("torch"), self.header[name]
        if not hasattr(torch, dtype := _DTYPES.get(entry["dtype"], "")):
            raise stages.StandInLimit(f"the rehearsal does not know the type {entry['dtype']}")
        return torch.empty(entry["shape"], dtype=getattr(torch, dtype), device="meta")


class Sampling:
    """A large model has 100,000 tensors, nearly all of experts that are alike."""

    is_allowed = was_used = False

    def alike_experts(self, files: Iterable[PlayedFile]) -> set[str]:
        """Return the tensors of all but the first and last expert, where all have the same."""
        kinds: dict[tuple[str, str], dict[int, Any]] = {}
        for file in files if self.is_allowed else ():
            for name, entry in file.header.items():
                if found := _EXPERT.fullmatch(name):
                    kind = kinds.setdefault((found[1], found[3]), {})
                    kind[int(found[2])] = entry["dtype"], tuple(entry["shape"])
        left_out = {
            f"{start}{number}{end}"
            for (start, end), experts in kinds.items()
            if len(set(experts.values())) == 1 and max(experts) == len(experts) - 1
            for number in range(1, len(experts) - 1)
        }
        self.was_used |= bool(left_out)
        return left_out


sampling = Sampling()


def _tensors_in(files: list[str], *_: object, **__: object) -> Iterator[tuple[str, Any]]:
    opened = {path: PlayedFile(path) for path in files if path.endswith(".safetensors")}
    left_out = sampling.alike_experts(opened.values())
    for path in sorted(files):
        if file := opened.get(path):
            yield from ((n, file.get_tensor(n)) for n in file.keys() if n not in left_out)  # noqa: SIM118
        elif zipfile.is_zipfile(path):
            torch = importlib.import_module("torch")
            yield from torch.load(path, "meta", weights_only=True, mmap=True).items()
        else:
            raise stages.StandInLimit(f"{os.path.basename(path)} has no header to read")


def _without_weights(function: Any, caches: list[str]) -> Any:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(signature.parameters, args)), **kwargs}
        ours, theirs = os.environ["HF_HUB_CACHE"], str(given.get("cache_dir") or "")
        repository = "models--" + str(given["repo_id"]).replace("/", "--")
        for cache in (theirs, *caches):
            if cache and cache != ours and ".." not in repository:
                _link(f"{cache}/{repository}", f"{ours}/{repository}")
        given["cache_dir"] = ours
        if function.__name__ == "snapshot_download" and not given.get("ignore_patterns"):
            given["ignore_patterns"] = _OF_A_TRAINER
        if function.__name__ == "hf_hub_download" and WEIGHT_FILE.search(given["filename"]):
            return _weights_without_data(function, given, f"{ours}/{repository}")
        try:
            return function(**given)
        except FileNotFoundError as error:
            # vLLM and transformers take this for a file that the model lacks.
            if error.__cause__ and "Offline" not in type(error.__cause__).__name__:
                stages.doubt("the hub did not answer")
            raise

    return wrapped


@functools.lru_cache(None)
def _link(theirs: str, ours: str) -> None:
    """Let our cache have what theirs has, in such a way that no write reaches theirs."""
    for part in ("refs", "snapshots", ".no_exist"):
        for folder, _, files in os.walk(f"{theirs}/{part}"):
            os.makedirs(copy := ours + folder[len(theirs) :], exist_ok=True)
            for name in files:
                source, target = f"{folder}/{name}", f"{copy}/{name}"
                if os.path.exists(source) and not os.path.lexists(target):
                    (os.symlink if part == "snapshots" else shutil.copyfile)(source, target)


def _weights_without_data(download: Any, given: dict[str, Any], repository: str) -> Any:
    """Return the cached file, or else a sparse one that has the real one's header and size."""
    hub = importlib.import_module("huggingface_hub")
    try:
        return download(**{**given, "local_files_only": True, "force_download": False})
    except FileNotFoundError:
        if given.get("local_files_only") or hub.constants.HF_HUB_OFFLINE:
            raise
    name = "/".join(filter(None, (given.get("subfolder"), given["filename"])))
    url = hub.hf_hub_url(given["repo_id"], name, revision=given.get("revision"))
    about = hub.get_hf_file_metadata(url, token=given.get("token"))
    if not name.endswith(".safetensors") or ".." in f"{name}/{about.commit_hash}".split("/"):
        raise stages.StandInLimit(f"{name} has no header, and is not downloaded")
    headers = hub.utils.build_hf_headers(token=given.get("token"))
    start = _first_bytes(hub, url, headers, _FIRST_BYTES)
    length = 8 + min(int.from_bytes(start[:8], "little"), _MOST_HEADER_BYTES)
    path = f"{repository}/snapshots/{about.commit_hash}/{name}"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(start if length <= len(start) else _first_bytes(hub, url, headers, length))
        file.truncate(about.size)
    return path


def _first_bytes(hub: Any, url: str, headers: dict[str, str], count: int) -> bytes:
    """Stop reading after `count` bytes, since not every mirror answers range requests."""
    session, headers = hub.get_session(), {**headers, "range": f"bytes=0-{count - 1}"}
    # huggingface_hub 1.0 changed from requests to httpx.
    is_requests = hasattr(session, "mount")
    send = functools.partial(session.request, stream=True) if is_requests else session.stream
    data = b""
    with send("GET", url, headers=headers, timeout=30) as answer:
        if answer.status_code not in (200, 206):
            raise stages.StandInLimit(f"the hub answered {answer.status_code} for a header")
        for piece in (answer.iter_content if is_requests else answer.iter_bytes)(1 << 16):
            if len(data := data + piece) >= count:
                break
    return data[:count]
