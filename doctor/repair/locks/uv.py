"""Run uv."""

import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from msgspec import toml
from uv import find_uv_bin

from doctor.process.program import run
from doctor.repair.errors import RepairError
from doctor.repair.locks.index_failures import index_failure, login_page
from doctor.repair.locks.sources import Sources
from doctor.snapshot.secrets import without_credentials

_MOST_LINES = 12
_FOR_OTHER_PYTHONS = re.compile(r"only found wheels for|no wheels with a matching")
_NO_WHEEL = re.compile(r"Wheels are required for `([\w.-]+)`")


class UvFailed(RepairError):
    """uv exited with an error."""


class Unsolvable(UvFailed):
    """The index answered, and has no versions that go together."""

    lacking_wheels: tuple[str, ...] = ()
    """The packages that might have served as source distributions."""
    is_the_indexs = False
    """The index refused access or gave a login page, so there may be no conflict at all."""


class Uv:
    """Runs the uv that was installed with the doctor, because its flags are known."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources

    def ask(self, doing: str, *arguments: str, stdin: str = "") -> str:
        """Run uv and return its standard output. In an error, `doing` completes "uv could not"."""
        result = self._run(["--color=never", *arguments], stdin, subprocess.PIPE)
        if result.returncode == 0:
            return result.stdout
        said = without_credentials(result.stderr)
        # uv takes all files of a version from one index, and an extra one often has only a few.
        if (plain := self.sources.without_extras) and _FOR_OTHER_PYTHONS.search(said):
            env = self.sources.env | {"UV_INDEX": ""}
            with suppress(UvFailed):
                return Uv(plain._replace(env=env)).ask(doing, *arguments, stdin=stdin)
        # Warnings come first, and can be many.
        start = re.search(r"^(error:|\s*\u00d7)", said, re.M)
        lines = [line.strip() for line in said[start.start() if start else 0 :].splitlines()]
        # A 403 may only mean that the index lacks the package, as it does from S3.
        is_unsolvable = "No solution found" in said and "401 Unauthorized" not in " ".join(lines)
        message = index_failure(said) or (self._login_page if is_unsolvable else None)
        failure = (Unsolvable if is_unsolvable else UvFailed)(
            message or f"uv could not {doing}", details=list(filter(None, lines))[:_MOST_LINES]
        )
        if isinstance(failure, Unsolvable):
            failure.lacking_wheels = tuple(_NO_WHEEL.findall(" ".join(lines)))
            failure.is_the_indexs = bool(message)
        raise failure

    def show(self, doing: str, *arguments: str, stdin: str = "") -> None:
        """Run uv, and let it write its progress and any error to standard error."""
        if self._run(list(arguments), stdin, None).returncode:
            login = self._login_page if "pip" in arguments[:1] else None
            raise UvFailed(f"uv could not {doing}; {login or 'its reason is above'}")

    @cached_property
    def _login_page(self) -> str | None:
        return login_page(self.sources)

    def _run(
        self, arguments: list[str], stdin: str, stderr: int | None
    ) -> subprocess.CompletedProcess[str]:
        with self._variables(is_pip="pip" in arguments[:2]) as env:
            # A uv that outlived a killed `fix` would go on writing where the next one builds.
            command = [find_uv_bin(), *arguments]
            result = run(command, env, stdin=stdin, stderr=stderr, dies_with_us=True)
        if result.returncode in (-signal.SIGINT, 128 + signal.SIGINT):
            raise KeyboardInterrupt
        return result

    @contextmanager
    def _variables(self, *, is_pip: bool) -> Iterator[dict[str, str]]:
        if self.sources.config is None or not is_pip:
            yield self.sources.env
            return
        # Only this user can read it, as it may hold passwords.
        with tempfile.NamedTemporaryFile(suffix=".toml") as file:
            file.write(toml.encode(self.sources.config))
            file.flush()
            yield self.sources.env | {"UV_CONFIG_FILE": file.name}
