"""Lines of a log that are never its cause. From vLLM 0.8.5.post1 and 0.35.0, and public reports."""

from typing import NamedTuple


class Harmless(NamedTuple):
    """A log line that looks like an error and is none."""

    reason: str
    cues: tuple[str, ...]
    even_if_raised: bool = False


HARMLESS = (
    Harmless("untuned kernels are only slower", ("Using default MoE config", "Using default W8A8")),
    Harmless(
        "the checkpoint has no FP8 scales, and 1.0 is used",
        (
            "with fp8 attention",
            "KV cache scaling factor",
            "may cause accuracy drop without a proper",
        ),
    ),
    Harmless(
        "pip has installed all the same, and each conflict that it lists is judged by itself",
        ("dependency resolver does not currently take",),
    ),
    Harmless("it matters only under very many connections", ("Found ulimit of",)),
    Harmless(
        "it is said at every exit that is not orderly",
        ("resource_tracker: There appear to be", "destroy_process_group() was not called"),
    ),
    Harmless(
        "it is advice that every start gives",
        ("If out-of-memory error occurs", "If you are running out of memory"),
    ),
    Harmless(
        "vLLM goes on without that optional part",
        (
            "Failed to import Triton kernels",
            "FlashInfer is not available",
            "Cannot use FlashAtt",
            "Cannot use FA version",
            "active driver(s) found",
            "Triton not installed or not",
            "FlashInfer kernels are disabled",
            "SymmMemCommunicator",
            "Failed to initialize FlashInfer All Reduce",
            "Failed to load image Python",
            "Falling back to the",
            "Skipping import of cpp extensions",
            "does not have native support for FP",
        ),
    ),
    Harmless(
        "it is tried again, and raised if it fails for good",
        (
            "Error retrieving safetensors",
            ", retrying 1 of",
            "is already in use, trying port",
        ),
    ),
    Harmless(
        "the cache only saves time",
        ("Ignored error while writing", "Could not cache non-existence", "Error saving model info"),
    ),
    Harmless(
        "another address or transport is tried next",
        ("Address family not supported by protocol", "object store is using /tmp", "libnccl-net"),
    ),
    Harmless(
        "TensorFlow says so when it is imported",
        ("Unable to register cu", "Could not load dynamic library", "TF-TRT Warning"),
    ),
    Harmless("a client does not speak HTTP", ("Invalid HTTP request received",)),
    Harmless(
        "someone stopped it, or a client went away",
        ("KeyboardInterrupt", "CancelledError", "ClientDisconnect", "SystemExit"),
        even_if_raised=True,
    ),
)

REFUSED_REQUEST = Harmless(
    "the server refused one request, and goes on",
    (
        "maximum context length is",
        "Error with model",
        "Error in preprocessing prompt",
        "is longer than the maximum model length",
        "(s) may be provided in one",
    ),
    even_if_raised=True,
)
"""Harmless only in a log that shows the server at work. Alone, it is what was asked about."""


class Wrapper(NamedTuple):
    """An error that only passes another on."""

    look_for: str
    cues: tuple[str, ...]
    fatal: bool = True
    """False if a server can go on after it."""


WRAPPERS = (
    Wrapper(
        "the lines above it that begin with (Worker or (VllmWorker, from the first Traceback on",
        (
            "WorkerProc initialization failed",
            "WorkerProc failed to start",
            "Worker proc ",
            "WorkerProc hit an exception",
            "RayActorError",
            "died, exit code",
            "The actor died",
            "Error executing method",
            "Exception in worker",
            "Got fatal signal from worker",
            "ActorDiedError",
            "ChildFailedError",
            "worker died",
            "Connection closed by peer",
            "RuntimeError: cancelled",
            "RayChannelTimeoutError",
            "Executor failed",
            "RPC call to ",
        ),
    ),
    Wrapper(
        "the lines above it that begin with (EngineCore or ERROR, from the first Traceback on",
        (
            "Engine core initialization failed",
            "EngineCore failed to start",
            "EngineDeadError",
            "Engine process failed to start",
            "EngineCore encountered a",
            "died unexpectedly",
            "Background loop has errored",
            "Engine loop has died",
            "Engine loop is not running",
            "Task finished unexpectedly",
            "Engine background task failed",
            "EngineGenerateError",
            "Context was terminated",
            "output_handler failed",
            "RPCServer process died",
            "Background loop is stopped",
            "MQLLMEngine is already dead",
            "Engine process (pid",
            "EngineCore hit an exception",
        ),
    ),
    Wrapper(
        "the traceback above it that follows 'Error raised in subprocess', to its last line",
        (
            "failed to be inspected",
            "Error in inspecting model architecture",
            "Error raised in subprocess",
            "vllm.model_executor.models.registry']' returned",
        ),
    ),
    Wrapper(
        "the traceback above it, which holds the error in reading the adapter", ("Loading lora /",)
    ),
    Wrapper(
        "the traceback above it, which holds transformers' own error",
        ("processor is a custom processor",),
    ),
    Wrapper(
        "the log of the container that failed: kubectl logs --previous",
        ("CrashLoopBackOff", "Back-off restarting failed container"),
    ),
    Wrapper(
        "the output of the process at the other end, which went away",
        ("Connection reset by peer", "BrokenPipeError"),
        fatal=False,
    ),
    Wrapper(
        "the traceback above it, which holds the import that failed",
        ("Are this object's requirements defined correctly", "look up to see its traceback"),
    ),
    Wrapper(
        "the traceback above it, which holds the error in the model's own code",
        ("ObservedException", "Observed exception"),
    ),
)

STOP_REQUESTS = (
    "KeyboardInterrupt",
    "trigger received signal=",
    "API server: shutdown triggered",
    "Shutting down FastAPI HTTP server",
    "exit code: -15",
    "CANCELLED AT",
)
"""After one of these, vLLM's processes report each other's exits as if they were failures."""
