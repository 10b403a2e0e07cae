"""The same log, as it is collected, saved and pasted."""

import gzip
import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doctor.collect.logs.skim import skim
from doctor.engine.catalog import SIGNATURES
from tests.support.logs import (
    ANSWERED,
    HEALTHY,
    OOM,
    WRAPPER,
    explain,
    first,
    graded,
    logged,
    raised,
    start,
)

LOG = (
    start()
    + logged("Detected different devices in the system: A, B. Please make sure to fix", "WARNING")
    + logged("If out-of-memory error occurs during cudagraph capture, consider decreasing it")
    + logged(raised(OOM, "worker_main", "capture_model", "forward"), "ERROR", "Worker pid=7")
    + raised(WRAPPER, "<module>", "wait_for_engine_startup")
)
ANSWER = ["error cuda-graph-oom", "warning mixed-gpus"]
LINE = next(n for n, row in enumerate(LOG.splitlines(), 1) if OOM in row)
PREFIXES = [
    "vllm-1  | ",
    "\x1b[36mvllm_1  |\x1b[0m ",
    "[pod/vllm-0/server] 2026-03-01T10:00:00.123456789Z ",
    "2026-03-01T10:00:00.123456789Z stderr F ",
    "vllm-7d9f8b6c5-x2abc server ",
    "Mar 01 10:00:00 node1 vllm[812]: ",
    "\x1b[36m(RayWorkerWrapper pid=99, ip=10.0.0.2)\x1b[0m ",
    " 3: ",
    "[rank0]: ",
    "> ",
    "    ",
]


def each(change):
    return "".join(f"{change(row)}\n" for row in LOG.splitlines())


def cut(row, width):
    return "\n".join(row[at : at + width] for at in range(0, len(row), width))


SAVED = {
    "crlf": LOG.replace("\n", "\r\n"),
    "cr": LOG.replace("\n", "\r"),
    "bom": LOG.encode("utf-8-sig"),
    "utf-16": LOG.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a bom": LOG.encode("utf-16-le"),
    "gzip": gzip.compress(LOG.encode()),
    "gzip without its end": gzip.compress(LOG.encode())[:-8],
    "docker": each(lambda row: json.dumps({"log": f"{row}\n", "stream": "stderr"})),
    "csv": each(lambda row: '"{}"'.format(row.replace('"', '""')) if '"' in row else row),
    "invalid bytes": LOG.encode().replace(b"acme", b"\xff\xfe"),
    "newest first": "\n".join(reversed(LOG.splitlines())),
}
PASTED = {
    "fenced": f"It fails:\n\n```text\n{LOG}```\nAny idea?",
    "one line": LOG.replace("\n", " "),
    "blank lines": LOG.replace("\n", "\n\n"),
    "no indentation": each(lambda row: " ".join(row.split())),
    "wrapped anywhere": each(lambda row: cut(row, 80)),
    "wrapped between words": each(lambda row: textwrap.fill(row, 120, break_on_hyphens=False)),
    "cut at the start": LOG[50:],
    "cut at the end": LOG[: LOG.index("Tried to")],
}


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_prefix_changes_nothing(prefix):
    text = each(lambda row: prefix + row)
    assert graded(text) == ANSWER
    assert first(text).evidence[:2] == (f"Line {LINE}: {OOM}", "It happened within capture_model")


@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved(form):
    assert graded(SAVED[form]) == ANSWER
    line = len(LOG.splitlines()) + 1 - LINE if form == "newest first" else LINE
    assert first(SAVED[form]).evidence[0] == f"Line {line}: {OOM}"


@pytest.mark.parametrize("form", PASTED)
def test_however_it_was_pasted(form):
    assert graded(PASTED[form]) == ANSWER


def test_an_error_that_is_cut_within_its_last_words():
    assert graded("RuntimeError: Gloo connectFullMesh fai") == ["error nccl-network"]
    assert graded("RuntimeError: Gloo conn") == ["error unrecognized-error"]


def test_the_rest_of_a_wrapped_warning_is_no_error():
    text = logged("With `vllm serve`, you should", "WARNING") + "provide the model as a positional"
    assert explain(text).verdict != "errors"


@pytest.mark.parametrize("newline", ["\n", " "])
def test_a_failure_amid_megabytes_keeps_its_line_number(newline):
    before = HEALTHY + ANSWERED.replace("\n", newline) * 40_000 + "\n"
    after = logged("Waiting for something to happen") * 30_000
    finding = first(before + LOG + after)
    assert finding.id == "cuda-graph-oom"
    assert finding.evidence[0].startswith(f"Line {before.count(chr(10)) + LINE}: ")


def test_what_is_kept_of_a_log_does_not_grow_with_it():
    def kept(count):
        def name(number):
            return "".join(chr(97 + int(digit)) for digit in str(number))

        blocks = (f"ValueError: {name(n):>9}\n" * 1000 for n in range(count))
        excerpt = skim(blocks)
        assert excerpt.passed_over
        return sum(len(piece.text) for piece in excerpt.pieces)

    assert kept(200) == kept(2000)


def test_a_log_too_varied_to_follow_is_not_called_healthy():
    assert explain(HEALTHY + "a\n" * 50_000).verdict == "incomplete"


PARTS = st.sampled_from(
    [
        *sorted({cue for signature in SIGNATURES for cue in signature.cues}),
        *[*LOG.splitlines(keepends=True), "\n", "ValueError: ", " (0) ", "(0/0 GiB)", " = 0 "] * 20,
    ]
)


@settings(max_examples=300)
@given(st.lists(PARTS | st.text(max_size=8), max_size=12))
def test_no_mix_of_cues_breaks_a_signature(parts):
    for finding in explain(f"{'text ' * 99}{' '.join(parts)}".encode(errors="replace")).findings:
        assert finding.instructions.summary
        assert "None" not in finding.title or "None" in "".join(parts)
        assert all(line.isprintable() for line in (finding.title, *finding.evidence))


@pytest.mark.parametrize("frames", [(), ("vllm/envs.py:<module>",)])
def test_every_cue_can_be_judged_with_nothing_around_it(frames):
    for cue in (cue for signature in SIGNATURES for cue in signature.cues):
        text = raised(f"ValueError: {cue}", *frames) if frames else f"ValueError: {cue}"
        finding = first(text)
        assert "None" not in finding.title + finding.instructions.summary, cue
