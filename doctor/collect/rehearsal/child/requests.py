"""Put requests to vLLM's API app, in this process."""

from __future__ import annotations

import asyncio
import json
import os
from typing import Any

from . import failures, stages
from .stand_ins import server

_POLL_SECONDS = 0.01


async def ask(app: Any, arguments: Any) -> None:
    """List the models, and follow a chat request as far as the engine."""
    keys = arguments.api_key or os.environ.get("VLLM_API_KEY") or ""
    key = keys if isinstance(keys, str) else keys[0]
    status, body = await _request(app, key, "GET", "/v1/models")
    if status >= 500:
        raise _failed("/v1/models", status, body)
    if status != 200:
        return stages.skip("chat", f"the API answers /v1/models with {status}")
    if "generate" not in server.tasks:
        return None
    stages.enter("chat")
    chat = {
        "model": json.loads(body)["data"][0]["id"],
        "messages": [{"role": "user", "content": "Hello"}],
        "max_tokens": 1,
    }
    answer = asyncio.ensure_future(_request(app, key, "POST", "/v1/chat/completions", chat))
    while not (answer.done() or server.requests_for_the_engine):
        await asyncio.sleep(_POLL_SECONDS)
    if server.requests_for_the_engine:
        return None
    status, body = answer.result()
    if status >= 500 or any(type(e).__name__ == "TemplateSyntaxError" for e in _causes()):
        raise _failed("a chat request", status, body)
    # A base model has no template, and some templates take only their own kind of message.
    return stages.skip("chat", f"a plain chat request is refused with {status}: {body[:200]}")


def _causes() -> list[BaseException]:
    return [cause for error in failures.logged for cause in failures.chain_of(error)]


def _failed(what: str, status: int, body: str) -> BaseException:
    return failures.logged[-1] if failures.logged else Refused(f"{what} gets {status}: {body}")


class Refused(Exception):
    """The API answered with an error, and logged no exception."""


async def _request(
    app: Any, key: str, method: str, path: str, content: object = None
) -> tuple[int, str]:
    """Source: "HTTP" in the ASGI specification."""
    failures.logged.clear()
    body = json.dumps(content).encode() if content else b""
    headers = {"host": "localhost", "content-type": "application/json"}
    headers.update({"content-length": str(len(body)), "authorization": f"Bearer {key}"})
    scope = {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": method,
        "scheme": "http",
        "path": path,
        "raw_path": path.encode(),
        "root_path": "",
        "query_string": b"",
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        "client": ("127.0.0.1", 0),
        "server": ("127.0.0.1", 0),
    }
    incoming: asyncio.Queue[Any] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})
    sent = []

    async def send(message: Any) -> None:
        sent.append(message)

    try:
        await app(scope, incoming.get, send)
    except Exception as error:
        # Starlette answers first, and then raises the error for the server to log.
        failures.logged.append(error)
    text = b"".join(message.get("body", b"") for message in sent).decode(errors="replace")
    return sent[0]["status"] if sent else 500, text
