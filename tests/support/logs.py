"""Logs written for the tests, and `explain` run on them within this process."""

import io

from doctor.collect.logs.paste import read_paste
from doctor.collect.logs.source import blocks
from doctor.engine.diagnose import diagnose
from doctor.repair.stacks.published import as_published
from doctor.report import shell

SITE = "/srv/venv/lib/python3.12/site-packages"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 96.00 MiB."
WRAPPER = "RuntimeError: Engine core initialization failed. See root cause above."


def logged(text, level="INFO", tag="", place="core.py:1"):
    lead = f"({tag}) " if tag else ""
    return "".join(f"{lead}{level} 03-01 10:00:00 [{place}] {row}\n" for row in text.splitlines())


def raised(error, *frames):
    """A frame is `function`, or `path:function` with a path from site-packages or the root."""
    rows = ["Traceback (most recent call last):"]
    for number, frame in enumerate(frames or ("main",), 10):
        path, _, function = frame.rpartition(":")
        path = (
            path if path.startswith(("/", "C:")) else f"{SITE}/{path or 'vllm/v1/worker/worker.py'}"
        )
        rows += [f'  File "{path}", line {number}, in {function}', "    return step(state)"]
    return "\n".join([*rows, error, ""])


def start(version="0.11.0", model="acme/tiny", **settings):
    return logged(
        f"vLLM API server version {version}\n"
        f"non-default args: { ({'model': model} | settings) }\n"
        f"Initializing a V1 LLM engine (v{version}) with config: model='{model}'"
    )


CAME_UP = "INFO:     Application startup complete.\n"
ANSWERED = 'INFO:     127.0.0.1:5000 - "POST /v1/completions HTTP/1.1" 200 OK\n'
HEALTHY = start() + logged("Model loading took 1.50 GiB and 2.0 seconds") + CAME_UP + ANSWERED


def snapshot_of(text):
    data = text if isinstance(text, bytes) else text.encode()
    return as_published(read_paste(blocks(io.BufferedReader(io.BytesIO(data)))))


def explain(text):
    report = diagnose(snapshot_of(text))
    assert not any("bug in vllm-doctor" in failure for failure in report.failures)
    return report


def graded(text):
    return [
        f"{f.id} < {f.caused_by}" if f.caused_by else f"{f.severity.value} {f.id}"
        for f in explain(text).findings
    ]


def first(text):
    return explain(text).findings[0]


def words(finding):
    remedy = finding.instructions
    parts = [finding.title, *finding.evidence, remedy.summary, shell.line(remedy.flags)]
    parts += [*map(shell.line, remedy.commands), *(f"{k}={v}" for k, v in remedy.env.items())]
    return "\n".join(parts)
