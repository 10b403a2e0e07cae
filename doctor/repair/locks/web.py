"""Fetch a page or a file, through the user's proxy and with their certificates and passwords."""

from __future__ import annotations

import base64
import hashlib
import http.client
import netrc
import os
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import SplitResult, unquote, urlsplit

from doctor.repair.errors import RepairError
from doctor.repair.locks.sources import Sources
from doctor.repair.settings_files import read_settings
from doctor.snapshot.secrets import without_credentials

_LARGEST_PAGE = 4 << 20
_TIMEOUT = 30


class Unreachable(RepairError):
    pass


class NotThere(Unreachable):
    pass


class Web:
    def __init__(self, sources: Sources, *more_indexes: str) -> None:
        self._sources = sources
        self._indexes = [*more_indexes, *sources.indexes()]

    def page(self, url: str) -> bytes:
        with self._opened(url) as response:
            data = response.read(_LARGEST_PAGE + 1)
        if len(data) > _LARGEST_PAGE:
            raise Unreachable(f"{without_credentials(url)} is too large to be a page of an index")
        return data

    def save(self, url: str, to: Path, hashes: Collection[str] = ()) -> None:
        """`to` appears only when whole, and if it has one of `hashes`."""
        partial = to.with_name(f".{to.name}.partial")
        try:
            with open(partial, "wb") as file:
                for chunk in self._chunks(url):
                    file.write(chunk)
            if hashes and not has_hash(partial, hashes):
                raise RepairError(f"{to.name} does not have the hash that the lock demands")
            partial.replace(to)
        finally:
            partial.unlink(missing_ok=True)

    def _chunks(self, url: str) -> Iterator[bytes]:
        with self._opened(url) as response:
            yield from iter(lambda: response.read(1 << 20), b"")
            # Reading in parts does not notice a connection that closed early.
            if getattr(response, "length", 0):
                raise http.client.IncompleteRead(b"")

    @contextmanager
    def _opened(self, url: str) -> Iterator[IO[bytes]]:
        shown = without_credentials(url)
        if self._sources.offline and not url.startswith("file:"):
            raise Unreachable(f"{shown} cannot be fetched offline")
        try:
            request = urllib.request.Request(re.sub(r"(?<=://)[^/]*@", "", url, count=1))
            if login := self.login(url):
                token = base64.b64encode(":".join(login).encode()).decode()
                request.add_unredirected_header("Authorization", f"Basic {token}")
            with self._opener(url).open(request, timeout=_TIMEOUT) as response:
                yield response
        except urllib.error.HTTPError as error:
            # S3, which serves vLLM's index, answers 403 for a missing file.
            kind = NotThere if error.code in (403, 404) else Unreachable
            raise kind(f"{shown} answered with status {error.code}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            kind = NotThere if isinstance(reason, FileNotFoundError) else Unreachable
            raise kind(without_credentials(f"{shown} could not be fetched: {reason}")) from None

    def _opener(self, url: str) -> urllib.request.OpenerDirector:
        env, address = self._sources.env, urlsplit(url)
        proxies = {
            scheme: proxy
            for scheme in ("http", "https")
            for name in ("all_proxy", f"{scheme}_proxy")
            if (proxy := env.get(name) or env.get(name.upper()))
        }
        context = ssl.create_default_context()
        if os.path.isfile(bundle := env.get("SSL_CERT_FILE", "")):
            context.load_verify_locations(bundle)
        if certificate := env.get("SSL_CLIENT_CERT"):
            context.load_cert_chain(certificate)
        if {address.hostname, address.netloc} & set(env.get("UV_INSECURE_HOST", "").split()):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return urllib.request.build_opener(
            urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=context)
        )

    def login(self, url: str) -> tuple[str, str] | None:
        """Only one that was given for this very scheme, host and port."""
        env, wanted = self._sources.env, _parts(url)
        for index in (url, *self._indexes):
            named = re.fullmatch(r"([\w.-]*)=(.*)", index)
            given = _parts(named[2] if named else index)
            if (given.scheme, given.hostname, given.port) != (
                wanted.scheme,
                wanted.hostname,
                wanted.port,
            ):
                continue
            if given.username is not None:
                return unquote(given.username), unquote(given.password or "")
            prefix = "UV_INDEX_" + re.sub(r"\W", "_", named[1].upper()) if named else ""
            if prefix and f"{prefix}_PASSWORD" in env:
                return env.get(f"{prefix}_USERNAME", ""), env[f"{prefix}_PASSWORD"]
        with suppress(OSError, netrc.NetrcParseError):
            # The library would read it to its end, whether it has one or not.
            if (path := env.get("NETRC")) and not Path(path).is_fifo():
                read_settings(Path(path))
            if entry := netrc.netrc(path).authenticators(wanted.hostname or ""):
                return entry[0], entry[2] or ""
        return None


def _parts(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        # Its message would quote the part of the password that it took for a port.
        raise RepairError("an index's address is malformed; percent-encode its password") from None
    return parts


def hash_of(path: Path, kind: str = "sha256") -> str:
    digest = hashlib.new(kind)
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            digest.update(chunk)
    return f"{kind}:{digest.hexdigest()}"


def has_hash(path: Path, hashes: Collection[str]) -> bool:
    return any(hash_of(path, kind) in hashes for kind in {h.partition(":")[0] for h in hashes})
