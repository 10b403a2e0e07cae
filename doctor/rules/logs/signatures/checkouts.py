"""A vLLM whose Python code is not the one that its extensions belong to.

The wording is that of Python's import system, and of torch's table of operators.
"""

from __future__ import annotations

import re

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.analysis.logs.paths import checkout_of, importer_of, is_installed_vllm, is_on_windows
from doctor.findings import Finding, Remedy, Severity
from doctor.rules.logs.remedies import on_that_machine
from doctor.rules.logs.signature import Cause, Role, Signatures

signatures = Signatures()

ON_LINUX = Remedy("Run vLLM in WSL 2 or on a Linux machine")
_ELSEWHERE = Remedy(
    "Start vLLM from another directory, and take the checkout off PYTHONPATH. To run the checkout "
    "itself, build it first"
)
_STOP_AN_EXTENSION = (
    *("source-shadowing", "torch-abi-mismatch", "torch-cpu-build", "cuda-runtime-missing"),
    *("glibc-too-old", "libstdcxx-too-old", "library-shadowing", "no-gpu-visible"),
    *("platform-unsupported", "driver-too-old", "system-library-missing", "broken-install"),
)
_COMPILED = r"_(?:moe_|core_|vllm_fa\d_)?C\w*|cuda_utils|\w+_ops|vllm_flash_attn[\w.]*"
# Every release has these, so none of them is missing from an extension that loaded.
_IN_EVERY_RELEASE = (
    *("rms_norm", "fused_add_rms_norm", "silu_and_mul", "gelu_new", "rotary_embedding"),
    *("reshape_and_cache", "reshape_and_cache_flash", "topk_softmax", "moe_align_block_size"),
)


def second_copy(log: RunText, failures: list[MatchContext]) -> Finding | None:
    """One process imports the installed vLLM, and another fails in importing a checkout."""
    installed = next((f.path for f in log.frames if is_installed_vllm(f.path)), None)
    for seen in failures if installed else ():
        # The first frame may be a script that was run by its path, and hides nothing.
        imported = [f.path for f in seen.entry.frames[1:] if f.function == "<module>"]
        paths = [*imported, *re.findall(r"/\S+\.so\b", seen.entry.text)]
        if installed and (checkout := next(filter(None, map(checkout_of, paths)), None)):
            return Finding(
                Severity.ERROR,
                f"The checkout in {checkout} hides the installed vLLM",
                (
                    f"One process runs {installed.rpartition('-packages/vllm/')[0]}-packages/vllm",
                    f"The one that failed imports {checkout}/vllm",
                    "vLLM starts helpers with python -m, which tries the working directory first",
                    seen.quote,
                ),
                _ELSEWHERE,
                id="source-shadowing",
            )
    return None


@signatures.add(
    "source-shadowing",
    *("'vllm' (unknown location)", "'vllm' is not a package", "module 'vllm' has no attribute"),
    *("partially initialized module 'vllm'", "from 'vllm'"),
)
def another_module_named_vllm(seen: MatchContext) -> Cause | None:
    path = seen.find(r"\((\S*vllm(?:\.py|/__init__\.py))\)") or ""
    scripts = [p for p in (path, *(f.path for f in seen.entry.frames)) if p.endswith("/vllm.py")]
    if (scripts and "-packages" not in scripts[0]) or seen.has("is not a package"):
        title = f"{scripts[0] if scripts else 'A file named vllm.py'} hides the installed vLLM"
        return Cause(title, Remedy("Rename that file"))
    if seen.has("unknown location"):
        return Cause("A folder named vllm hides the installed vLLM", _ELSEWHERE)
    if seen.find(rf"import name '({_COMPILED})'"):
        return _without_extension(seen, path, likely_a_checkout=not is_installed_vllm(path))
    if not path and seen.find(r"name '(LLM|SamplingParams)' from partially"):
        title = "The vllm that is imported imports itself, as a script named vllm.py does"
        return Cause(title, Remedy("Rename your own vllm.py, or vllm folder"))
    return None


@signatures.add(
    "extension-missing", "No module named 'vllm.", "requires the CUDA flash attention ext"
)
def no_extension(seen: MatchContext) -> Cause | None:
    if seen.find(r"named 'vllm\.(entrypoints|engine|model_executor)'"):
        return Cause(
            "A folder named vllm hides the installed vLLM", _ELSEWHERE, id="source-shadowing"
        )
    if seen.has("No module named") and not seen.find(rf"named 'vllm\.(?:\w+\.)?({_COMPILED})'"):
        return None
    # With no platform, vLLM tries `_C`, which its CUDA wheel has not had since 0.24.0.
    if seen.entry.exception is None and seen.log.has("infer device type", "UnspecifiedPlatform"):
        return None
    warned_from = seen.log.find(r"(\S+\.py):\d+", "Failed to read commit hash") or ""
    return _without_extension(seen, warned_from, likely_a_checkout=False)


def _without_extension(seen: MatchContext, path: str, *, likely_a_checkout: bool) -> Cause:
    paths = [path, *(frame.path for frame in reversed(seen.log.frames))]
    if is_on_windows(seen):
        return Cause(
            "vLLM has no compiled kernels for Windows", ON_LINUX, id="platform-unsupported"
        )
    checkout = next(filter(None, map(checkout_of, paths)), None)
    if checkout or (likely_a_checkout and not any(map(is_installed_vllm, paths))):
        title = (
            f"vLLM is imported from {checkout or 'a source tree'}, which has no compiled modules"
        )
        return Cause(title, _ELSEWHERE, id="source-shadowing")
    return Cause(
        "The vLLM that is imported has no compiled extension",
        on_that_machine("Leave any checkout of vLLM. If that does not help, reinstall the wheel"),
        id="extension-missing",
        follows=("source-shadowing", "platform-unsupported"),
    )


@signatures.add(
    "extension-mismatch",
    "'_OpNamespace' '_",
    "operator _C",
    "operator _moe_C",
    "_C::",
    "name 'vllm_ops' is not",
)
def missing_operator(seen: MatchContext) -> Cause | None:
    lacking = seen.find(r"'_\w*C\w*' object has no attribute '(\w+)") or seen.find(
        r"operator \w+::(\w+) does not exist"
    )
    never_imported = seen.says("name 'vllm_ops' is not")
    if not (
        lacking or never_imported or seen.find(r"_C::\w+\(\) (expected at most|is missing value)")
    ):
        return None
    unloaded = lacking in _IN_EVERY_RELEASE or seen.log.has("Failed to import from vllm._C")
    # torch says the same of an extension that is not loaded as of one that lacks the operator.
    if unloaded or never_imported or seen.says("_OpNamespace"):
        doubt = "" if unloaded or never_imported else ", or is from another build"
        return Cause(
            f"vLLM's extension was not loaded{doubt}, so there is no {lacking or 'operator'}",
            on_that_machine("Reinstall the wheel, or rebuild the checkout"),
            id="extension-missing",
            role=Role.BROAD,
            follows=_STOP_AN_EXTENSION,
        )
    return Cause(
        f"vLLM's extensions do not have the {lacking or 'operator'} that its Python code calls",
        Remedy("Reinstall the wheel, or rebuild the checkout for this GPU"),
        follows=_STOP_AN_EXTENSION,
    )


@signatures.add(
    "broken-install", "No module named 'vllm.", "from 'vllm.", "from 'vllm'", role=Role.BROAD
)
def no_such_part(seen: MatchContext) -> Cause | None:
    frames = seen.entry.frames
    # A plugin is often run from its own checkout.
    plugin = re.search(r"/(vllm_\w+)/", frames[-1].path) if frames else None
    user = importer_of(seen) or (plugin[1] if plugin else "")
    if not user or seen.has("partially initialized"):
        return None
    if user != "vllm":
        return Cause(
            f"{user} imports a part of vLLM that {seen.this_vllm} does not have",
            Remedy(f"Use releases of {user} and vLLM that were made for each other"),
            id="dependency-drift",
        )
    if not is_installed_vllm(frames[-1].path):
        return None
    title = "The installed vLLM imports a part of itself that it lacks"
    return Cause(title, on_that_machine("Reinstall vLLM: its files are not those of one release"))
