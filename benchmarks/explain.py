"""Time `vllm-doctor explain` on a usual log and on large ones, beside `grep -c Error`.

usage: python benchmarks/explain.py FOLDER [--rounds N] [--megabytes N ...]

Each log is written to FOLDER, timed from the page cache, and removed.
"""

import json
import random
import statistics
from collections.abc import Callable, Iterator

from timing import DOCTOR, Command, argument_parser, timed

SITE = "/srv/venv/lib/python3.12/site-packages"
START = """\
INFO 03-01 10:00:00 [api_server.py:1] vLLM API server version 0.11.0
INFO 03-01 10:00:05 [core.py:7] Initializing a V1 LLM engine (v0.11.0) with config: model='a/b'
INFO 03-01 10:00:30 [gpu_model_runner.py:2] Model loading took 15.2 GiB and 20.1 seconds
"""
SERVING = START + "INFO:     Application startup complete.\n"


def traceback(prefix: str, functions: list[str], error: str) -> str:
    lines = ["Traceback (most recent call last):"]
    for number, function in enumerate(functions, 100):
        lines += [f'  File "{SITE}/vllm/v1/worker/a.py", line {number}, in {function}', "    f(x)"]
    return "".join(f"{prefix}{line}\n" for line in [*lines, error])


FAILURE = START + "".join(
    traceback(
        f"(Worker_TP{rank} pid={100 + rank}) ERROR 03-01 10:01:00 [multiproc_executor.py:9] ",
        ["worker_main", "capture_model", *["forward"] * 30],
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB.",
    )
    for rank in range(4)
)


def traffic(rng: random.Random) -> str:
    stamp = f"03-01 11:{rng.randrange(60):02}:{rng.randrange(60):02}"
    request = f"chatcmpl-{rng.getrandbits(128):032x}"
    return (
        f"(APIServer pid=1) INFO {stamp} [logger.py:4] Received request {request}: params: "
        "SamplingParams(n=1, temperature=0.7, top_p=0.8, max_tokens=512), lora_request: None.\n"
        f"(APIServer pid=1) INFO:     10.0.0.{rng.randrange(256)}:{rng.randrange(65536)} - "
        '"POST /v1/chat/completions HTTP/1.1" 200 OK\n'
        f"(APIServer pid=1) INFO {stamp} [loggers.py:1] Engine 000: Avg prompt throughput: "
        f"{rng.uniform(0, 9000):.1f} tokens/s, Running: {rng.randrange(99)} reqs\n"
    )


def with_refusals(rng: random.Random) -> str:
    """One request in a hundred is too long, and leaves a traceback."""
    if rng.random() > 0.01:
        return traffic(rng)
    error = f"ValueError: This model's maximum context length is {rng.randrange(9999)} tokens."
    prefix = "(APIServer pid=1) ERROR 03-01 11:00:00 [serving_chat.py:2] "
    return traceback(prefix, ["create_chat_completion", "_validate_input"], error)


def one_line(rng: random.Random) -> str:
    return traffic(rng).replace("\n", " ")


def log_of(megabytes: int, record: Callable[[random.Random], str]) -> Iterator[str]:
    rng, size = random.Random(0), 0
    yield SERVING if megabytes else ""
    while size < megabytes * 1e6:
        yield (text := record(rng))
        size += len(text)
    yield "\n" + FAILURE


def row(name: str, command: Command, other: Command, rounds: int) -> str:
    pairs = [(timed(command, statuses=[1]), timed(other)) for _ in range(rounds + 1)][1:]
    ours, theirs = (statistics.median(pair[side].seconds for pair in pairs) for side in (0, 1))
    memory = max(pair[0].megabytes for pair in pairs)
    found = json.loads(pairs[0][0].output)["findings"][0]["id"]
    if found != "cuda-graph-oom":
        raise SystemExit(f"{name}: the answer is {found}")
    return f"| {name} | {ours:.2f} s | {theirs:.3f} s | {ours / theirs:.1f} x | {memory:.0f} MB |"


def main() -> None:
    parser = argument_parser(__doc__, "folder", rounds=7)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 300, 1000])
    options = parser.parse_args()
    path, least = options.folder / "explain-benchmark.log", options.megabytes[0]
    logs = [
        ("a failed start, beside `vllm-doctor rules`", 0, traffic),
        *((f"after {size} MB of serving", size, traffic) for size in options.megabytes),
        (f"after {least} MB with refused requests", least, with_refusals),
        (f"after {least} MB on one line", least, one_line),
    ]
    print("| log | `explain` | `grep -c Error` | ratio | peak memory |\n|---|---|---|---|---|")
    for name, size, record in logs:
        with path.open("x") as file:
            file.writelines(log_of(size, record))
        try:
            other: Command = ["grep", "-c", "Error", path] if size else [DOCTOR, "rules"]
            explain: Command = [DOCTOR, "explain", path, "--format", "json"]
            print(row(name, explain, other, options.rounds), flush=True)
        finally:
            path.unlink()


if __name__ == "__main__":
    main()
