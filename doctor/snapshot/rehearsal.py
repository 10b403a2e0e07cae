"""What happened when the installed vLLM rehearsed a launch."""

from doctor.snapshot.fact import Record
from doctor.snapshot.trials import Trial


class Names(Record, frozen=True):
    """The first few of some tensors, and the number of them all."""

    names: tuple[str, ...] = ()
    count: int = 0


class Mismatch(Record, frozen=True):
    """Where a checkpoint and the model that vLLM built disagree."""

    missing: Names = Names()
    """By vLLM's names for its parameters."""
    unexpected: Names = Names()
    misshapen: Names = Names()
    """Each with its shape and that of the parameter."""


class CacheLayers(Record, frozen=True):
    """Layers of one rank that keep a like cache."""

    count: int
    token: float = 0
    """The bytes of one token in one layer."""
    window: int | None = None
    state: float = 0
    """The bytes of one request's state, in a recurrent layer."""


class BuiltRank(Record, frozen=True):
    """The model as the first rank of one pipeline stage holds it."""

    weights: int
    """Bytes of parameters and buffers, with a draft model's and the room for adapters."""
    prepared: bool = True
    """False if the weights could not be laid out for the kernels, which may change their size."""
    attention: tuple[str, ...] = ()
    quantization: tuple[str, ...] = ()
    cache: tuple[CacheLayers, ...] | None = None


class Rehearsal(Record, frozen=True):
    """A start of vLLM's server with stand-ins for the GPUs and the weights."""

    stages: tuple[Trial, ...]
    """Those that were reached. Only the last can have failed."""
    gpu: str
    """The model of GPU that was played."""
    gpu_assumed: bool = False
    """The machine has no GPU to play."""
    complete: bool = False
    """It went through to the API's answer."""
    mismatch: Mismatch | None = None
    ranks: tuple[BuiltRank, ...] = ()
    """Empty unless every pipeline stage was built."""
    swap_refusal: str | None = None
    """What vLLM said of its swap space and this host's memory. The rehearsal went on."""

    @property
    def failure(self) -> Trial | None:
        return next((stage for stage in self.stages if stage.failed), None)

    @property
    def attention(self) -> list[str]:
        return sorted({backend for rank in self.ranks for backend in rank.attention})

    @property
    def quantization(self) -> list[str]:
        return sorted({method for rank in self.ranks for method in rank.quantization})

    def passed(self, stage: str) -> bool:
        return any(t.subject == stage and t.outcome == "passed" for t in self.stages)
