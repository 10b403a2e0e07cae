"""Facts about the examined interpreter and what it would import."""

from typing import Literal

from doctor.snapshot.fact import Record

Via = Literal["working directory", "script folder", "PYTHONPATH", "import path", "editable"]


class ChosenPython(Record, frozen=True):
    """The interpreter that is examined, and why it was chosen."""

    python: str
    chosen_because: str
    environment: str | None = None
    """The folder of the venv or conda environment that holds `python`."""
    kind: Literal["venv", "conda", "system"] = "system"
    created_with: str | None = None
    """The Python version in a venv's `pyvenv.cfg`."""
    made_by_uv: bool = False


class Interpreter(Record, frozen=True):
    """What the examined interpreter says of itself."""

    executable: str
    version: str
    kind: Literal["venv", "conda", "system"]
    prefix: str
    markers: dict[str, str] = {}
    """The variables of requirement markers, as this interpreter has them."""
    import_path: tuple[str, ...] = ()
    """`sys.path` without its first entry, which depends on how Python is started."""
    extension_suffixes: tuple[str, ...] = ()
    user_site: str | None = None
    unrun_hooks: tuple[str, ...] = ()
    """The `.pth` files that hold code, which may change the import path further."""
    externally_managed: bool = False
    is_conda_base: bool = False
    include: str | None = None
    """The folder for its C headers."""


class ImportLocation(Record, frozen=True):
    """Where an import ends up."""

    path: str
    kind: Literal["package", "module", "namespace"]
    via: Via
    entry: str = ""
    """The entry of the import path that led here."""
    has_extensions: bool = False


class VllmImports(Record, frozen=True):
    """Where `import vllm` ends up, for each way of starting it."""

    command: ImportLocation | None
    """For the `vllm` command."""
    subprocess: ImportLocation | None
    """For `python -m`, which vLLM also uses to inspect a model."""
    installed: str | None = None
    """The package folder that an installer put in place."""
    elsewhere: tuple[str, ...] = ()
    """When none is installed: other interpreters and package folders that do have vLLM."""
