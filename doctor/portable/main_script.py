"""The `__main__.py` of the one file: unpack what this Python needs, run the doctor, and clean up.

Python cannot import an extension module from a zip file, so a temporary folder is needed. This
file is read by whatever Python the user has, so it keeps to the syntax of 3.6.
"""

import os
import sys

if __name__ == "__main__" and not (sys.flags.isolated and sys.flags.no_site):
    # Start again before any import, without site-packages and PYTHONPATH.
    os.execv(sys.executable, [sys.executable, "-I", "-S", *sys.argv])

import importlib
import shutil
import signal
import tempfile
import zipfile
from typing import IO, NoReturn

# In the archive: files for every Python, for one processor, and for one Python on one processor.
SHARED, BY_MACHINE, BY_PYTHON = "any/", "{machine}/", "{machine}-{python}/"


def fail(message: str) -> NoReturn:
    sys.stderr.write(f"vllm-doctor: {message}\n")
    sys.exit(2)


def main() -> None:
    with open(sys.path.pop(0), "rb") as archive:
        run(archive, "doctor.cli.main")


def run(archive: IO[bytes], module: str) -> None:
    """Unpack the archive, and call the function `run` of `module`."""

    def stop(number: int, _: object) -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        # The first process of a container ignores that.
        os._exit(128 + number)

    files = zipfile.ZipFile(archive)
    parts = parts_for_this_python(files.namelist())
    owner, folder = os.getpid(), temporary_folder()
    try:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, stop)
        try:
            files.extractall(folder, [name for name in files.namelist() if name.startswith(parts)])
        except OSError as error:
            fail(f"cannot unpack into {folder}: {error.strerror}; set TMPDIR to another folder")
        except Exception:
            fail("this copy of the doctor's file is damaged; copy it again")
        join_parts(folder, parts)
        sys.path.append(os.path.join(folder, SHARED.rstrip("/")))
        from doctor import unpacked

        unpacked.current = unpacked.Unpacked(archive, folder)
        importlib.import_module(module).run()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def parts_for_this_python(names: "list[str]") -> "tuple[str, ...]":
    version = "{}.{}".format(*sys.version_info)
    if sys.platform != "linux":
        fail("the one file runs on Linux; on another system, install the doctor")
    if not has_glibc():
        fail("the one file needs glibc, as vLLM's wheels do, and this Python has another C library")
    here = {"machine": os.uname().machine, "python": version}
    parts = (SHARED, BY_MACHINE.format(**here), BY_PYTHON.format(**here))
    is_usual = sys.implementation.name == "cpython" and "t" not in sys.abiflags
    if not (is_usual and any(name.startswith(parts[-1]) for name in names)):
        built = [top.split("-") for top in (name.split("/")[0] for name in names) if "-" in top]
        pythons = sorted({python for _, python in built})
        machines = " or ".join(sorted({machine for machine, _ in built}))
        kind = "free-threaded " if "t" in sys.abiflags else ""
        fail(
            f"this file runs on CPython {pythons[0]} to {pythons[-1]}, with the GIL, for "
            f"{machines}, and {sys.executable} is {kind}{sys.implementation.name} {version} for "
            f"{here['machine']}. Run it with another Python, and name this one with --python"
        )
    return parts


def has_glibc() -> bool:
    try:
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except (OSError, ValueError):
        return False


def temporary_folder() -> str:
    """Make a private folder from which libraries can be loaded. /dev/shm is often `noexec`."""
    env = os.environ.get
    usual = [
        env("TMPDIR"),
        "/tmp",
        "/var/tmp",
        "/dev/shm",
        env("XDG_RUNTIME_DIR"),
        env("HOME"),
        ".",
    ]
    problems = []
    for parent in dict.fromkeys(filter(None, usual)):
        try:
            if not os.statvfs(parent).f_flag & os.ST_NOEXEC:
                return os.path.abspath(tempfile.mkdtemp(prefix="vllm-doctor-", dir=parent))
            problems.append(f"{parent}: mounted noexec")
        except OSError as error:
            problems.append(f"{parent}: {error.strerror}")
    fail(
        f"found no folder to unpack into ({'; '.join(problems)}). Set TMPDIR to one that is not "
        "read-only, such as a mounted volume"
    )


def join_parts(folder: str, parts: "tuple[str, ...]") -> None:
    """Move the extension modules into the packages that they belong to."""
    for part in parts[1:]:
        top = os.path.join(folder, part)
        for parent, _, names in os.walk(top):
            for name in names:
                source = os.path.join(parent, name)
                target = os.path.join(folder, SHARED, os.path.relpath(source, top))
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.rename(source, target)


if __name__ == "__main__":
    main()
