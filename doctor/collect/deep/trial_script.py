"""Run by the examined interpreter, as `python -B -c <this text> SECONDS`, to try the real thing.

It reads its steps from standard input, and answers each with a marked line on standard output.
"""

import sys

# The `vllm` command does not import from the working directory, as -c would.
if __name__ == "__main__" and sys.path[:1] == [""]:
    del sys.path[0]

import ctypes
import faulthandler
import importlib
import importlib.util
import json
import os
import resource
import signal
import traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MARK = "vllm-doctor-trial "


class Wrong(Exception):
    """The step ran, to a wrong result."""


class Skipped(Exception):
    pass


def _torch() -> "Any":
    return importlib.import_module("torch")


def try_import(modules: "list[str]") -> None:
    for module in modules:
        importlib.import_module(module)


def try_extension(module: str, path: str) -> None:
    """By its path, so that a fault in vLLM's Python does not hide this answer."""
    library = ctypes.CDLL(path)
    if module not in sys.modules and hasattr(library, "PyInit_" + module.rpartition(".")[2]):
        spec = importlib.util.spec_from_file_location(module, path)
        assert spec
        importlib.util.module_from_spec(spec)


def try_operators(calls: "list[tuple[str, str, int | None]]") -> None:
    """Each call is a namespace, a name, and the number of arguments if that is plain to see."""
    torch, wrong = _torch(), []
    for space, name, count in calls:
        operator = getattr(getattr(torch.ops, space), name, None)
        if operator is None:
            wrong.append(f"{space}.{name} is called, and no extension registers it")
        elif count is not None:
            schemas = [getattr(operator, each)._schema.arguments for each in operator.overloads()]
            spans = [(sum(not a.has_default_value() for a in s), len(s)) for s in schemas]
            if not any(least <= count <= most for least, most in spans):
                wrong.append(f"{space}.{name} is given {count} arguments, and takes {spans[0][1]}")
    if wrong:
        raise Wrong(*dict.fromkeys(wrong))


def try_cuda() -> None:
    _torch().cuda.init()


def try_kernel(device: str) -> None:
    """`silu_and_mul` is in 0.8.5.post1 and 0.35.0 alike, and is built for every GPU."""
    torch = _torch()
    if not hasattr(torch.ops._C, "silu_and_mul"):
        raise Skipped("this vLLM's kernels are not loaded")
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    given = torch.randn(64, 512, generator=torch.Generator().manual_seed(0)).half()
    expected = torch.nn.functional.silu(given[:, :256].float()) * given[:, 256:].float()
    result = torch.zeros(64, 256, dtype=torch.half).to(device)
    torch.ops._C.silu_and_mul(result, given.to(device))
    # A launch that fails may raise nothing, so torch gets to launch a kernel after it.
    if not torch.allclose(result.float().cpu(), expected, atol=0.02, rtol=0.02):
        raise Wrong("silu_and_mul gave other numbers than the CPU")


def try_peer(first: str, second: str) -> None:
    torch = _torch()
    devices = [torch.device(first), torch.device(second)]
    if devices[0].type == "cuda" and not torch.cuda.can_device_access_peer(*devices):
        raise Skipped("the driver offers no peer access there, so none is used")
    for seed, (source, target) in enumerate((devices, devices[::-1])):
        generator = torch.Generator().manual_seed(seed)
        sent = torch.randint(1, 1 << 30, (1 << 22,), dtype=torch.int32, generator=generator)
        received = torch.zeros_like(sent).to(target).copy_(sent.to(source))
        differing = int((received.cpu() != sent).sum())
        if differing:
            raise Wrong(f"{differing} of {len(sent)} numbers arrived changed")


def try_all_reduce(devices: "list[str]") -> None:
    """One process for each device, as vLLM has. They are forked before CUDA is started."""
    # They meet in a file with no name, so that no port is opened and nothing is left behind.
    meeting = f"/proc/self/fd/{os.memfd_create('meeting')}"
    complaints, writer = os.pipe()
    for rank in range(len(devices)):
        if os.fork() == 0:
            _be_rank(rank, devices, meeting, writer)
    os.close(writer)
    os.set_blocking(complaints, False)
    for _ in devices:
        status = os.wait()[1]
        if status:
            try:
                said = os.read(complaints, 1 << 16).decode(errors="replace").partition("\0")[0]
            except BlockingIOError:
                said = ""
            raise RuntimeError(said or f"a rank ended with wait status {status}")


def _be_rank(rank: int, devices: "list[str]", meeting: str, complaints: int) -> None:
    try:
        _limit_time()
        torch, size = _torch(), len(devices)
        group = importlib.import_module("torch.distributed")
        on_gpu = devices[rank].startswith("cuda")
        if on_gpu:
            torch.cuda.set_device(devices[rank])
        store = group.FileStore(meeting, size)
        group.init_process_group(
            "nccl" if on_gpu else "gloo", store=store, rank=rank, world_size=size
        )
        numbers = torch.full((1 << 20,), rank + 1.0, device=devices[rank])
        group.all_reduce(numbers)
        if not bool((numbers.cpu() == size * (size + 1) / 2).all()):
            raise ArithmeticError("the sum came out wrong")
        group.barrier()
        os._exit(0)
    except BaseException as error:
        os.write(
            complaints, f"{type(error).__name__}: {error}"[:2000].encode(errors="replace") + b"\0"
        )
    finally:
        os._exit(1)


def _limit_time() -> None:
    """Ends a hung step even if the doctor is gone."""
    signal.alarm(int(float(sys.argv[1])) + 5)


def _attempt(kind: str, arguments: "list[Any]") -> "tuple[str, list[str]]":
    try:
        globals()["try_" + kind.replace("-", "_")](*arguments)
    except Wrong as wrong:
        return "wrong", list(wrong.args)
    except Skipped as reason:
        return "skipped", [str(reason)]
    except BaseException as error:
        # Lazy importers wrap the error that names the cause.
        causes = [error]
        while causes[-1].__cause__ and len(causes) < 20:
            causes.append(causes[-1].__cause__)
        frames = traceback.extract_tb(causes[-1].__traceback__)
        places = [f"at {f.filename}:{f.lineno}" for f in frames if os.path.isabs(f.filename)]
        said = f"{type(causes[-1]).__name__}: {causes[-1]}".strip().splitlines()
        return "raised", [*filter(None, said[:4]), *places[-1:]]
    return "passed", []


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    for line in os.fdopen(os.dup(0)):
        _limit_time()
        answer = _attempt(*json.loads(line))
        sys.stdout.flush()
        sys.stderr.flush()
        print("\n" + MARK + json.dumps(answer), file=answers, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
