"""The examined interpreter's half of a `Session`: `python -B -c <this text> SCRIPT SECONDS`.

Each line on standard input is a call, `(function, arguments)`. Each answer is a marked line on
standard output, `(value, error)`. Whatever the called code prints goes to standard error.
"""

import sys

# With -c this is the working directory, whose files could pose as the standard library.
if __name__ == "__main__" and sys.path[:1] == [""]:
    del sys.path[0]

import faulthandler
import gc
import os
import resource
import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _error_lines(error: BaseException) -> "list[str]":
    import traceback

    # Lazy importers wrap the error that names the cause.
    for _ in range(20):
        error = error.__cause__ or error
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"at {f.filename}:{f.lineno}" for f in frames if os.path.isabs(f.filename)]
    message = f"{type(error).__name__}: {error}".strip().splitlines()
    return [*filter(None, message[:4]), *places[-1:]]


def _serve(script: str, seconds: str) -> None:
    if sys.hexversion < 0x03080000:
        print({"too_old": True})
        return
    del sys.argv[1:]
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # vLLM imports 7,000 modules, and each full collection visits all that they have made.
    gc.set_threshold(100_000, 20, 100)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)

    def tell(value: object, error: "list[str] | None" = None) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        print("\nvllm-doctor-answer " + ascii((value, error)), file=answers, flush=True)
        # Ends a hung call even if the doctor is gone.
        signal.alarm(int(float(seconds)) + 5)

    functions: "dict[str, Any]" = {"__name__": "vllm_doctor_script", "tell": tell}
    exec(script, functions)
    for line in os.fdopen(os.dup(0)):
        signal.alarm(int(float(seconds)) + 5)
        function, arguments = eval(line)
        try:
            tell(functions[function](*arguments))
        except BaseException as error:
            tell(None, _error_lines(error))
    os._exit(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
