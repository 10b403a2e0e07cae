"""The steps of `--deep`, as the examined interpreter runs them in a `Session`.

A step that passes returns None. Otherwise it raises, or returns `wrong` or `skipped` and why.
One that has an answer returns `passed` and that answer.
"""

import ctypes
import importlib
import importlib.util
import os
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Verdict = tuple[str, ...] | None


def _torch() -> "Any":
    return importlib.import_module("torch")


def try_import(modules: "list[str]") -> None:
    for module in modules:
        importlib.import_module(module)


def try_extension(module: str, path: str) -> None:
    """Load it by its path, so that a fault in vLLM's Python does not hide this answer."""
    library = ctypes.CDLL(path)
    if module not in sys.modules and hasattr(library, "PyInit_" + module.rpartition(".")[2]):
        spec = importlib.util.spec_from_file_location(module, path)
        assert spec
        importlib.util.module_from_spec(spec)


def try_operators(calls: "list[tuple[str, str, int | None]]") -> "Verdict":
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
    return ("wrong", *dict.fromkeys(wrong)) if wrong else None


def try_devices() -> "Verdict":
    """Answers with the UUIDs of the GPUs that torch finds, in its order. It makes no context."""
    cuda = _torch().cuda
    found = [cuda.get_device_properties(position) for position in range(cuda.device_count())]
    if not found:
        return "wrong", "torch finds no GPU, though NVML lists some"
    if not hasattr(found[0], "uuid"):
        return "skipped", "this torch does not tell a GPU's UUID"
    return ("passed", *("GPU-" + str(properties.uuid) for properties in found))


def try_cuda() -> None:
    _torch().cuda.init()


def try_kernel(device: str) -> "Verdict":
    """`silu_and_mul` is in 0.8.5.post1 and 0.35.0 alike, and is built for every GPU."""
    torch = _torch()
    if not hasattr(torch.ops._C, "silu_and_mul"):
        return "skipped", "this vLLM's kernels are not loaded"
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    given = torch.randn(64, 512, generator=torch.Generator().manual_seed(0)).half()
    expected = torch.nn.functional.silu(given[:, :256].float()) * given[:, 256:].float()
    result = torch.zeros(64, 256, dtype=torch.half).to(device)
    torch.ops._C.silu_and_mul(result, given.to(device))
    # A launch that fails may raise nothing, so torch gets to launch a kernel after it.
    if not torch.allclose(result.float().cpu(), expected, atol=0.02, rtol=0.02):
        return "wrong", "silu_and_mul gave other numbers than the CPU"
    return None


def try_peer(first: str, second: str) -> "Verdict":
    """Copy numbers both ways between two devices, and compare what arrives."""
    torch = _torch()
    devices = [torch.device(first), torch.device(second)]
    if devices[0].type == "cuda" and not torch.cuda.can_device_access_peer(*devices):
        return "skipped", "the driver offers no peer access there, so none is used"
    for seed, (source, target) in enumerate((devices, devices[::-1])):
        generator = torch.Generator().manual_seed(seed)
        sent = torch.randint(1, 1 << 30, (1 << 22,), dtype=torch.int32, generator=generator)
        received = torch.zeros_like(sent).to(target).copy_(sent.to(source))
        differing = int((received.cpu() != sent).sum())
        if differing:
            return "wrong", f"{differing} of {len(sent)} numbers arrived changed"
    return None


def try_all_reduce(devices: "list[str]") -> None:
    """One process for each device, as vLLM has. They are forked before CUDA is started."""
    # They meet in a file with no name, so that no port is opened and nothing is left behind.
    # conda-forge's Python lacks `os.memfd_create`.
    meeting = f"/proc/self/fd/{ctypes.CDLL(None).memfd_create(b'meeting', 0)}"
    errors, writer = os.pipe()
    seconds_left = signal.getitimer(signal.ITIMER_REAL)[0]
    for rank in range(len(devices)):
        if os.fork() == 0:
            # A fork does not inherit the alarm that ends a hung step.
            signal.setitimer(signal.ITIMER_REAL, seconds_left)
            _run_rank(rank, devices, meeting, writer)
    os.close(writer)
    os.set_blocking(errors, False)
    for _ in devices:
        status = os.wait()[1]
        if status:
            try:
                said = os.read(errors, 1 << 16).decode(errors="replace").partition("\0")[0]
            except BlockingIOError:
                said = ""
            raise RuntimeError(said or f"a rank ended with wait status {status}")


def _run_rank(rank: int, devices: "list[str]", meeting: str, errors: int) -> None:
    try:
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
        os.write(errors, f"{type(error).__name__}: {error}"[:2000].encode(errors="replace") + b"\0")
    finally:
        os._exit(1)
