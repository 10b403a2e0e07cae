"""What the harnesses of binary formats share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random


@contextmanager
def as_file(data: bytes) -> Iterator[str]:
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"


def with_odd_fields(data: bytes, random: Random) -> bytes:
    """Change aligned numbers in place, so that the offsets around them stay right."""
    changed = bytearray(data.ljust(8, b"\0"))
    for _ in range(random.randint(1, 4)):
        width = random.choice((1, 2, 4, 4, 8))
        # Most of a small file is padding, where a change would be wasted.
        places = [random.randrange(len(changed) // width) * width for _ in range(8)]
        at = next((p for p in places if any(changed[max(p - 8, 0) : p + 8])), places[0])
        old, other = (int.from_bytes(changed[p : p + width], "little") for p in (at, places[-1]))
        top = 1 << 8 * width
        near = (old + random.randint(-32, 32), len(data) - random.randint(0, 64), old ^ top // 2)
        value = random.choice((0, 1, top - 1, top // 2 - 1, other, random.randrange(64), *near))
        changed[at : at + width] = (value % top).to_bytes(width, "little")
    return bytes(changed)
