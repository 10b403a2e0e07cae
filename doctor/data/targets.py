"""The classes of machine that a lock is kept for."""

from typing import NamedTuple

GENERATIONS = {
    "Volta": ((7, 0),),
    "Turing": ((7, 5),),
    "Ampere": ((8, 0), (8, 6)),
    "Ada": ((8, 9),),
    "Hopper": ((9, 0),),
    "Blackwell": ((10, 0), (12, 0)),
}
"""Oldest first, with the capabilities of their x86 cards. https://developer.nvidia.com/cuda-gpus"""


class Target(NamedTuple):
    """A class of machine that a lock is shipped for."""

    driver_cuda: tuple[int, int]
    oldest: str
    newest: str
    model: str | None = None
    """An architecture that its vLLM must know."""

    @property
    def generations(self) -> list[str]:
        names = list(GENERATIONS)
        return names[names.index(self.oldest) : names.index(self.newest) + 1]

    @property
    def capabilities(self) -> list[tuple[int, int]]:
        return [capability for name in self.generations for capability in GENERATIONS[name]]


TARGETS = {
    "cu121": Target((12, 1), "Volta", "Hopper", "Qwen3ForCausalLM"),
    "cu128": Target((12, 8), "Turing", "Blackwell"),
    "cu130": Target((13, 0), "Turing", "Blackwell", "Qwen3_5MoeForConditionalGeneration"),
}
NIGHTLY, AUTO = "cu130-nightly", "auto"
NAMES = (*TARGETS, NIGHTLY, AUTO)
