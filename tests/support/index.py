"""A package index on loopback, which can lack dates, demand a password, lie or stall."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name


class Index:
    def __init__(self):
        self.files = {}
        """By path, whatever is served as it is."""
        self.dates = True
        self.login = None
        self.instead = None
        """A status and a page that answer every request, as from a proxy in front of the index."""
        self.stall = None
        """The start of a file name whose download never ends. `stalled` is set when it begins."""
        self.stalled = threading.Event()
        self._listed = {}
        self._port = 0
        self.open()

    def open(self):
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        self._port = self._server.server_port
        self._server.index = self
        self.root = f"http://127.0.0.1:{self._port}"
        self.url = f"{self.root}/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def add(self, *wheels, date="2025-01-01"):
        for wheel in wheels:
            data = self.files[f"/files/{wheel.name}"] = wheel.read_bytes()
            self._listed.setdefault(canonicalize_name(wheel.name.partition("-")[0]), {})[
                wheel.name
            ] = {
                "filename": wheel.name,
                "url": f"/files/{quote(wheel.name)}",
                "hashes": {"sha256": hashlib.sha256(data).hexdigest()},
                "size": len(data),
                "upload-time": f"{date}T12:00:00Z",
            }

    def withdraw(self, name):
        del self._listed[name]

    def publish(self, folder, commit, variants, default=None):
        """As vLLM's own index has it: the files under the commit, and lists that point there."""
        self.files = {p: d for p, d in self.files.items() if not p.startswith(f"/vllm/{folder}/")}
        links = "".join(f'<a href="/vllm/{folder}/{name}/">{name}/</a>' for name in variants)
        self.files[f"/vllm/{folder}/"] = f'<html>{links}<a href="vllm/">vllm/</a></html>'.encode()
        for variant, wheel in {**variants, **({"": default} if default else {})}.items():
            self.files[f"/vllm/{commit}/{wheel.name}"] = wheel.read_bytes()
            entry = {
                "package_name": "vllm",
                "version": wheel.name.split("-")[1].removesuffix(f".{variant}"),
                "platform_tag": wheel.stem.split("-")[-1],
                "variant": variant or None,
                "filename": wheel.name,
                "path": f"{'../' * (2 + bool(variant))}{commit}/{quote(wheel.name)}",
            }
            for_arm = {key: (v or "").replace("x86_64", "aarch64") for key, v in entry.items()}
            path = "/".join(filter(None, ["/vllm", folder, variant, "vllm/metadata.json"]))
            self.files[path] = json.dumps([for_arm, entry]).encode()

    def publish_torch(self, variant, *wheels):
        """As PyTorch's index has it: a page for each package under the name of the CUDA build."""
        for wheel in wheels:
            page, path = f"/torch/{variant}/{wheel.name.split('-')[0]}/", f"/torch/{variant}/"
            link = f'<a href="{path}{quote(wheel.name)}">{wheel.name}</a>'
            self.files[page] = self.files.get(page, b"") + link.encode()
            self.files[path + wheel.name] = wheel.read_bytes()

    def page(self, path):
        listed = self._listed.get(path.removeprefix("/simple/").strip("/"))
        if path in self.files or not listed:
            return self.files.get(path), "text/html"
        if not self.dates:
            links = "".join(f'<a href="{f["url"]}">{name}</a>' for name, f in listed.items())
            return links.encode(), "text/html"
        body = {"meta": {"api-version": "1.1"}, "name": "", "files": list(listed.values())}
        return json.dumps(body).encode(), "application/vnd.pypi.simple.v1+json"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, path = self.server.index, unquote(self.path)
        body, kind = index.page(path)
        token = f"Basic {base64.b64encode((index.login or '').encode()).decode()}"
        if index.login and self.headers["Authorization"] != token:
            return self.send_error(401)
        status = 200
        if index.instead:
            (status, body), kind = index.instead, "text/html"
        if body is None:
            return self.send_error(404)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET" and index.stall and path.startswith(f"/files/{index.stall}"):
            index.stalled.set()
            return index._closing.wait()
        return self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
