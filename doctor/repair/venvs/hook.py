"""Write the module and the `.pth` file with which a venv overrides variables as it starts."""

from contextlib import suppress
from pathlib import Path

from doctor.collect.runtime import variables_script
from doctor.collect.runtime.venv_variables import MODULE, EnvOverride
from doctor.repair.venvs.files import replace_file
from doctor.repair.venvs.permissions import settings_file


def hook_text(overrides: list[EnvOverride]) -> str | None:
    """Return the source of the module that applies these overrides, or None if there are none."""
    if not overrides:
        return None
    rows = "".join(f"    {override!a},\n" for override in overrides)
    script = Path(variables_script.__file__).read_text()
    return script.replace('" = []\n', f'" = [\n{rows}]\n', 1)


def write_hook(site: Path, text: str | None) -> None:
    """Install the hook, or with None remove it.

    The `.pth` file is written last and removed first, so that it never names a missing module.
    """
    module, trigger, cache = site / f"{MODULE}.py", site / f"{MODULE}.pth", site / "__pycache__"
    if text is None:
        trigger.unlink(missing_ok=True)
        module.unlink(missing_ok=True)
    else:
        # Whoever starts the venv's Python reads its settings, whatever our umask is.
        settings = settings_file(site.parents[2])
        replace_file(module, text.encode(errors="surrogateescape"), like=settings)
        replace_file(trigger, f"import {MODULE}\n".encode(), like=settings)
    for compiled in cache.glob(f"{MODULE}.*.pyc"):
        compiled.unlink()
        with suppress(OSError):
            cache.rmdir()
