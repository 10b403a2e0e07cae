"""A model hub on the loopback, for the real huggingface_hub to ask."""

import hashlib
import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40


class Hub:
    def __init__(self):
        self.models, self.gated, self.sent, self.status = {}, {}, 0, None
        self.answers_ranges, self.whole_files, self.delivered = True, [], 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        path = r"/(api/models/)?([^/]+/[^/?]+)(?:/(?:resolve|revision|tree)/(\w+))?/?([^?]*)"
        api, name, revision, file = re.match(path, self.path).groups()
        files = hub.models.get(name)
        if hub.status:
            return self._answer(hub.status)
        if files is None:
            return self._answer(401, X_Error_Code="RepoNotFound")
        if revision not in (None, "main", COMMIT):
            return self._answer(404, X_Error_Code="RevisionNotFound")
        if "/tree/" in self.path:
            listed = [
                {"type": "file", "path": n, "size": len(d), "oid": n} for n, d in files.items()
            ]
            return self._answer(200, json.dumps(listed).encode())
        if api:
            siblings = [{"rfilename": file} for file in files]
            return self._answer(
                200, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode()
            )
        if name in hub.gated and self.headers["Authorization"] != f"Bearer {hub.gated[name]}":
            return self._answer(401, X_Error_Code="GatedRepo")
        if (data := files.get(file)) is None:
            return self._answer(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        part = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if part and hub.answers_ranges:
            return self._answer(206, data[int(part[1]) : int(part[2]) + 1])
        hub.whole_files.append(file)
        return self._answer(200, data, X_Repo_Commit=COMMIT, ETag=hashlib.sha1(data).hexdigest())

    do_HEAD = do_GET

    def _answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.server.hub.sent += len(body)
            with suppress(ConnectionError):
                for start in range(0, len(body), 1 << 20):
                    self.server.hub.delivered += self.wfile.write(body[start : start + (1 << 20)])

    def log_message(self, *_):
        pass
