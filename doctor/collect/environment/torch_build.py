"""Which torch would be imported, and what it was built for."""

from typing import Literal

from doctor.binaries.elf import Elf, ElfError
from doctor.files import list_folder, read_text
from doctor.pysource.syntax import literal, parse
from doctor.snapshot.cuda import RuntimeCuda, major_minor
from doctor.snapshot.fact import Fact, absent, failed, known
from doctor.snapshot.packages import TorchBuild
from doctor.snapshot.python import ImportLocation, Interpreter

# The overload of c10::detail::torchCheckFail that takes a std::string, up to that argument.
_TAKES_A_STRING = b"_ZN3c106detail14torchCheckFailEPKcS2_jRK"


def read_torch_build(landing: ImportLocation | None, interpreter: Interpreter) -> Fact[TorchBuild]:
    """Describe the torch at `landing` from its `version.py` and its libraries."""
    if landing is None or landing.kind != "package":
        return absent("torch cannot be imported")
    folder = landing.path
    file = f"{folder}/version.py"
    tree = parse(read_text(file), file)
    version, built_for, hip, xpu = (
        literal(tree, name) for name in ("__version__", "cuda", "hip", "xpu")
    )
    if not (version and isinstance(version, str)):
        return failed(f"{file} is missing or gives no version")
    cuda = major_minor(str(built_for))
    accelerator: Literal["cuda", "rocm", "xpu", "cpu"] = (
        "cuda" if cuda else "rocm" if hip else "xpu" if xpu else "cpu"
    )
    modules = [n for n in list_folder(folder) if n.startswith("_C.") and n.endswith(".so")]
    usable = any(f"_C{suffix}" in modules for suffix in interpreter.extension_suffixes)
    return known(
        TorchBuild(
            version=version,
            accelerator=accelerator,
            cuda=RuntimeCuda(cuda) if cuda else None,
            cxx11_abi=_uses_cxx11_abi(f"{folder}/lib/libc10.so"),
            path=folder,
            foreign_module=modules[0] if modules and not usable else None,
        )
    )


def _uses_cxx11_abi(libc10: str) -> bool | None:
    try:
        library = Elf(libc10)
    except (OSError, ElfError):
        return None
    if library.names_contain(_TAKES_A_STRING + b"NSt7__cxx11"):
        return True
    return False if library.names_contain(_TAKES_A_STRING + b"Ss") else None
