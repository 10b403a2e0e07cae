"""What happened when `--deep` ran the real thing."""

from doctor.snapshot.fact import Record
from doctor.snapshot.log import Frame

STAGES = {
    "imports": "importing vLLM's server and worker",
    "arguments": "parsing the arguments",
    "configuration": "making the configuration",
    "tokenizer": "loading the tokenizer",
    "processor": "loading the multimodal processor",
    "worker": "setting up the worker",
    "model": "building the model",
    "backend": "choosing the attention backend",
    "checkpoint": "loading the checkpoint",
    "preparation": "preparing the weights for the kernels",
    "draft": "loading the draft model",
    "adapters": "loading the LoRA adapters",
    "sizes": "measuring the built model",
    "api": "starting the API and listing its models",
    "chat": "taking a chat request through the template",
    "flags": "passing some of the flags",
}
"""The stages of a rehearsal."""


class Trial(Record, frozen=True):
    """One step of `--deep`, and how it went."""

    kind: str
    """`import`, `extension`, `operators`, `devices`, `cuda`, `kernel`, `peer` or `all-reduce`.
    Or `rehearsal`, for one of its stages."""
    subject: str = ""
    """The module, or the extension's path. For `devices`, the value of `CUDA_VISIBLE_DEVICES`.
    For `rehearsal`, the stage."""
    gpus: tuple[int, ...] = ()
    outcome: str = "skipped"
    """Or `passed`, `wrong` (it ran, to a wrong result), `raised`, `crashed`, `hung`."""
    detail: tuple[str, ...] = ()
    """The error, what was wrong, or why it was skipped."""
    output: tuple[str, ...] = ()
    """The last lines that a failed step wrote."""
    seconds: float = 0.0
    inconclusive: bool = False
    """It failed, perhaps only through a limit on the doctor's process, and counts as skipped."""
    frames: tuple[Frame, ...] = ()
    """The end of the traceback, for a stage of a rehearsal."""

    @property
    def failed(self) -> bool:
        return self.outcome not in ("passed", "skipped")

    @property
    def reason(self) -> str:
        return self.detail[0] if self.detail else self.outcome

    @property
    def module(self) -> str:
        """Of an extension."""
        return self.subject.rpartition("/")[2].partition(".")[0]

    @property
    def name(self) -> str:
        gpus = f"{'GPUs' if len(self.gpus) > 1 else 'GPU'} {', '.join(map(str, self.gpus))}"
        return {
            "import": f"importing {self.subject}",
            "extension": f"loading {self.subject.rpartition('/')[2]}",
            "operators": "looking up vLLM's operators",
            "devices": "listing the launch's GPUs",
            "cuda": "starting CUDA",
            "kernel": f"a vLLM kernel on {gpus}",
            "peer": f"a copy between {gpus}",
            "all-reduce": f"an NCCL all-reduce over {gpus}",
            "rehearsal": STAGES.get(self.subject, self.subject),
        }.get(self.kind, self.kind)
