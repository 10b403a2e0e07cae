"""Fill in `Dockerfile.in`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from doctor.data.cuda_compat import COMPAT, LICENCE
from doctor.data.targets import NIGHTLY
from doctor.image.stack import ImageStack
from doctor.repair.locks.lock import one_line

CERTIFICATES = "company-ca.crt"
EXTRAS = "extras"
COMPAT_FOLDER = "/opt/cuda/compat"

_TEMPLATE = Path(__file__).with_name("Dockerfile.in")
_INDEX_ARGUMENTS = "ARG UV_DEFAULT_INDEX\nARG UV_INDEX"
_DRIVER_FOLDER = "/usr/local/nvidia/lib64"
_NETRC = "--mount=type=secret,id=netrc,mode=0444"
_MOUNTS = f"--mount=type=cache,id=vllm-uv,target=/var/cache/uv,uid=2000,gid=0 \\\n    {_NETRC}"
# The hashes decide what is installed, so any index may supply it.
_INSTALL = """\
NETRC=/run/secrets/netrc uv pip install --require-hashes --no-deps --only-binary :all: \\
        --index-strategy unsafe-best-match --cache-dir /var/cache/uv --link-mode copy \\
        --compile-bytecode"""
_COPY_CERTIFICATES = f"COPY {CERTIFICATES} /usr/local/share/ca-certificates/"
_CONDA_ARGUMENT = "#   CONDA_CHANNEL               a mirror of conda-forge"
_CONDA_STAGE = f"""\
# {{why}}
FROM venv AS {{name}}
{_INDEX_ARGUMENTS}
ARG CONDA_CHANNEL
COPY --chown=2000 doctor/repair/cuda/conda_packages.py doctor/image/inside/rattler.txt \\
    {{folder}}/{{pins}} /opt/locks/
RUN {_MOUNTS} \\
    {_INSTALL} --python /opt/venv -r /opt/locks/rattler.txt \\
    && NETRC=/run/secrets/netrc /opt/venv/bin/python -I /opt/locks/conda_packages.py \\
        /opt/locks/{{pins}} {{into}}
"""
_WHY_NVCC = (
    "No wheel has CUDA 12's compiler. Only the compiler is taken: the libraries are the wheels'."
)
_WHY_COMPAT = f"A newer libcuda for data-centre GPUs on an old driver, under {LICENCE}."
_LABELS = {
    "STACK_VLLM": "org.opencontainers.image.version",
    "STACK_ABOUT": "org.opencontainers.image.description",
    "STACK_TORCH": "vllm-doctor.torch",
    "STACK_CUDA": "vllm-doctor.cuda",
}


class Recipe(NamedTuple):
    """Everything that a Dockerfile is made from."""

    stack: ImageStack
    base_image: str
    certificates: str = ""
    wheels: dict[str, list[Path]] = {}
    """The wheels that only this machine has, by the name of the lock that pins them."""

    @property
    def arguments(self) -> dict[str, str]:
        """A nightly's labels are build arguments, so that one Dockerfile serves every commit."""
        return _label_values(self.stack) if self.stack.target == NIGHTLY else {}


def dockerfile(recipe: Recipe) -> str:
    stack, stages = recipe.stack, list(_conda_stages(recipe.stack))
    values = {
        "BASE_IMAGE": recipe.base_image,
        "PYTHON": stack.python,
        "INDEX_ARGUMENTS": _INDEX_ARGUMENTS,
        "MOUNTS": _MOUNTS,
        "INSTALL": _INSTALL,
        "COPY_CERTIFICATES": _COPY_CERTIFICATES if recipe.certificates else "",
        "CONDA_ARGUMENT": _CONDA_ARGUMENT if stack.uses_conda_forge else "",
        "CONDA_STAGES": "\n".join(_CONDA_STAGE.format(**stage) for stage in stages),
        "COPY_FROM_CONDA": "\n".join(
            "COPY --from={name} --chown=2000:0 {into} {into}".format(**stage) for stage in stages
        ),
        "LIBRARY_FOLDERS": f"{COMPAT_FOLDER}:{_DRIVER_FOLDER}" if stack.compat else _DRIVER_FOLDER,
        "INSTALL_LOCK": _install(stack.name, "requirements.txt", recipe),
        "INSTALL_EXTRAS": _install(EXTRAS, "extras.txt", recipe) if stack.extras.pins else "",
        "LABELS": _labels(recipe),
    }
    # In one pass, so that a value is never taken for a placeholder. An empty one takes its line.
    return re.sub(
        r"@([A-Z_]+)@(\n?)",
        lambda found: values[found[1]] and values[found[1]] + found[2],
        _TEMPLATE.read_text(encoding="utf-8"),
    )


def _conda_stages(stack: ImageStack) -> Iterator[dict[str, str]]:
    if pins := stack.nvcc_pins:
        where = {"folder": "doctor/repair/cuda", "pins": pins.name, "into": "/opt/cuda"}
        yield {"name": "nvcc", "why": _WHY_NVCC, **where}
    if stack.compat:
        where = {"folder": "lockfiles", "pins": f"{COMPAT}.txt", "into": COMPAT_FOLDER}
        yield {"name": "compat", "why": _WHY_COMPAT, **where}


def _install(lock: str, inside: str, recipe: Recipe) -> str:
    mounts, flags = _MOUNTS, f"--python /opt/venv -r /opt/locks/{inside}"
    if recipe.wheels.get(lock):
        mounts += f" \\\n    --mount=type=bind,source=wheels/{lock},target=/mnt/wheels"
        flags += " --find-links /mnt/wheels"
    return (
        f"COPY --chown=2000 --chmod=644 lockfiles/{lock}.txt /opt/locks/{inside}\n"
        f"RUN {mounts} \\\n    {_INSTALL} {flags}"
    )


def _label_values(stack: ImageStack) -> dict[str, str]:
    versions = stack.versions
    facts = (versions["vllm"], stack.lock.about, versions.get("torch"), stack.cuda)
    return {n: one_line(fact or "unknown")[:500] for n, fact in zip(_LABELS, facts, strict=True)}


def _labels(recipe: Recipe) -> str:
    stack, arguments = recipe.stack, recipe.arguments
    labels = {
        _LABELS[name]: f'"${{{name}}}"' if arguments else _quoted(value)
        for name, value in _label_values(stack).items()
    }
    labels |= {
        "org.opencontainers.image.title": '"vLLM"',
        "org.opencontainers.image.base.name": '"${BASE_IMAGE}"',
        "vllm-doctor.python": _quoted(stack.python),
        "vllm-doctor.target": _quoted(stack.target or "none"),
    }
    lines = " \\\n    ".join(f"{name}={value}" for name, value in sorted(labels.items()))
    return "".join(f"ARG {name}=unknown\n" for name in arguments) + f"LABEL {lines}"


def _quoted(text: str) -> str:
    """Quote text as `processDoubleQuote` in BuildKit's `shell/lex.go` reads it."""
    return '"' + re.sub(r'(["$\\])', r"\\\1", text) + '"'
