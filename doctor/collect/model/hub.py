"""A model that is named by its id: from the Hugging Face cache, or else from the hub.

huggingface_hub reads its variables as it is imported, so this runs in a process that has those
of the launch. Only small JSON files and the weights' headers are fetched, and the cache is not
written to.
"""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from huggingface_hub import (
    HfApi,
    constants,
    errors,
    get_session,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]
from msgspec.structs import replace

from doctor.collect.model.checkpoint import INDEX, Damaged, Header, summarized, weight_files
from doctor.collect.model.folder import (
    CONFIG,
    MOST_CONFIG_BYTES,
    read_folder,
    with_config,
    with_weights,
)
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.launch_spec import Model, ModelError
from doctor.snapshot.secrets import without_credentials

_SIDE_BY_SIDE, _MOST_INDEX_BYTES = 16, 64 << 20


def read_by_id(
    name: str,
    revision: str | None,
    token: str | None,
    download_dir: str | None,
    timeout: float,
    *,
    config_only: bool = False,
) -> Model:
    """Read a model from the cache, or else from the hub. Raises `NotKnown` if neither answers."""
    try:
        cached = _from_cache(name, revision, download_dir)
    except errors.HFValidationError:
        return Model(name, "folder", trouble=ModelError("no-model", ("It is no valid id either",)))
    if cached and cached.config and config_only:
        return cached
    if cached and (cached.has_weights or constants.HF_HUB_OFFLINE):
        missing = ModelError("offline", ("The cache has its configuration, and no weights",))
        return cached if cached.has_weights or cached.trouble else replace(cached, trouble=missing)
    if constants.HF_HUB_OFFLINE:
        where = f"It is not in {constants.HF_HUB_CACHE}"
        return Model(name, "cache", trouble=ModelError("offline", (where,)))
    hub = without_credentials(constants.ENDPOINT)
    try:
        model = _from_hub(HfApi(token=token), name, revision, timeout, config_only)
    except Exception as error:
        if trouble := _refusal(error, hub):
            return Model(name, "hub", trouble=trouble)
        if cached and cached.config:
            return replace(cached, trouble=None)
        if isinstance(error, NotKnown):
            raise
        raise NotKnown(_failure(error, hub), failed=True) from None
    cache = Path(download_dir or constants.HF_HUB_CACHE)
    blobs = cache.glob(f"models--{name.replace('/', '--')}/blobs/*")
    left = sum(t.size for t in model.tensors) - sum(b.stat().st_size for b in blobs if b.exists())
    room = shutil.disk_usage(next(p for p in (cache, *cache.parents) if p.exists())).free
    return replace(model, to_download=max(left, 0), room=room)


def _from_cache(name: str, revision: str | None, download_dir: str | None) -> Model | None:
    # A model in Mistral's format has only the second.
    found = (try_to_load_from_cache(name, f, revision=revision) for f in (CONFIG, "params.json"))
    if not (config := next((path for path in found if isinstance(path, str)), None)):
        return None
    folder = os.path.dirname(config)
    model = read_folder(Model(name, "cache"), folder)
    # Offline, newer releases take the cache's folder for the model, and ignore --download-dir
    # (`EngineArgs.__post_init__` in 0.35.0).
    if download_dir and model.config and not (constants.HF_HUB_OFFLINE and model.has_weights):
        # vLLM keeps the configuration in the cache, and only the weights there.
        elsewhere = os.path.join(download_dir, os.path.relpath(folder, constants.HF_HUB_CACHE))
        return with_weights(Model(name, "cache", model.config), elsewhere)
    return model


def _from_hub(
    api: HfApi, name: str, revision: str | None, timeout: float, config_only: bool
) -> Model:
    info = api.model_info(name, revision=revision, timeout=timeout)
    names = [file.rfilename for file in info.siblings or ()]

    def read(file: str) -> bytes:
        limit = _MOST_INDEX_BYTES if file == INDEX else MOST_CONFIG_BYTES
        return _fetch(api, hf_hub_url(name, file, revision=revision), limit, timeout)

    model = with_config(Model(name, "hub"), names, read)
    if config_only:
        return model
    index = read(INDEX) if INDEX in names and not model.trouble else None

    def header(file: str) -> Header:
        found = api.parse_safetensors_file_metadata(name, file, revision=revision).tensors
        return [(k, t.dtype, t.data_offsets[1] - t.data_offsets[0]) for k, t in found.items()]

    # Not every mirror answers range requests. The configuration gives the size then.
    with suppress(Damaged, OSError, errors.SafetensorsParsingError):
        files = [] if model.trouble else weight_files(names, index)
        model = replace(model, has_weights=bool(files))
        files = [file for file in files if file.endswith(".safetensors")]
        if files and _answers_ranges(api, hf_hub_url(name, files[0], revision=revision), timeout):
            with ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
                return replace(model, tensors=summarized(pool.map(header, files)))
    return model


def _fetch(api: HfApi, url: str, limit: int, timeout: float) -> bytes:
    """`hf_hub_download` takes a file whole, however large it is."""
    data, headers = bytearray(), build_hf_headers(token=api.token)
    with get_session().stream("GET", url, headers=headers, timeout=timeout) as answer:
        hf_raise_for_status(answer)
        for piece in answer.iter_bytes():
            data += piece
            if max(len(data), int(answer.headers.get("content-length", 0))) > limit:
                file = url.rpartition("/")[2]
                raise NotKnown(f"its {file} is over the limit of {limit >> 20} MiB")
    return bytes(data)


def _answers_ranges(api: HfApi, url: str, timeout: float) -> bool:
    """`parse_safetensors_file_metadata` (2.8.0) reads into memory whatever it is sent."""
    headers = {**build_hf_headers(token=api.token), "range": "bytes=0-7"}
    with get_session().stream("GET", url, headers=headers, timeout=timeout) as answer:
        return bool(answer.status_code == 206)


def _http_error(error: BaseException | None) -> errors.HfHubHTTPError | None:
    while error and not isinstance(error, errors.HfHubHTTPError):
        error = error.__cause__
    return error if isinstance(error, errors.HfHubHTTPError) else None


def _failure(error: Exception, hub: str) -> str:
    if not (answered := _http_error(error)):
        return f"{hub} did not answer ({type(error).__name__})"
    status = answered.response.status_code
    advice = ": too many requests; HF_TOKEN raises the limit" if status == 429 else ""
    return f"{hub} answered {status}{advice}"


def _refusal(raised: Exception, hub: str) -> ModelError | None:
    """The errors' own text is left out: it can hold a signed URL."""
    error = _http_error(raised)
    status = error.response.status_code if error else 0
    if isinstance(error, errors.GatedRepoError):
        return ModelError("gated", (f"{hub} answered {status}",))
    if isinstance(error, errors.RevisionNotFoundError):
        return ModelError("no-model", (f"{hub} has the model, but not that revision",))
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return ModelError("no-model", (f"{hub} has no such model, or keeps it private ({status})",))
    if status == 402:
        # `EgressLimitError`, which older releases of huggingface_hub lack.
        return ModelError("refused", (f"{hub} answered 402: the download allowance is used up",))
    return ModelError("refused", (f"{hub} answered {status}",)) if status in (401, 403) else None
