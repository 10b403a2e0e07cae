"""The compute capability of a GPU, for reports that give only its name.

From https://developer.nvidia.com/cuda-gpus. Last reviewed 2026-12-25.
"""

import re

# The first that matches counts.
_CAPABILITIES = (
    (r"GB10\b", (12, 1)),
    (r"RTX 50[5-9]0|RTX PRO \d+.* Blackwell", (12, 0)),
    (r"\bG?B300\b", (10, 3)),
    (r"\bG?B[12]00\b", (10, 0)),
    (r"\bG?H(?:100|200|800|20)\b", (9, 0)),
    (r"RTX 40[5-9]0|\bL(?:4|20|40S?)\b|RTX \d+.* Ada", (8, 9)),
    (r"RTX 30[5-9]0|RTX A\d{4}|\bA(?:2|10G?|16|40)\b", (8, 6)),
    (r"\bA(?:100|800|30)\b", (8, 0)),
    (r"RTX 20[6-8]0|GTX 16[56]0|Quadro RTX|TITAN RTX|\bT4\b", (7, 5)),
    (r"\bV100S?\b|TITAN V\b", (7, 0)),
    (r"GTX 10[5-8]0|\bP40?\b", (6, 1)),
    (r"\bP100\b", (6, 0)),
)


def capability_of(name: str) -> tuple[int, int] | None:
    return next((known for pattern, known in _CAPABILITIES if re.search(pattern, name)), None)
