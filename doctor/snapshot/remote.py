"""A place that the doctor was taken to."""

from typing import Literal

from doctor.snapshot.fact import Record


class Remote(Record, frozen=True):
    """What `--image`, `--container`, `--pod` or `--ssh` named."""

    kind: Literal["image", "container", "pod", "ssh"]
    name: str = ""
    """Left out of a saved snapshot."""
    through: str = ""
    """The program that reached it, such as `podman`."""

    @property
    def is_container(self) -> bool:
        """Whether a change made there is lost at the next start."""
        return self.kind != "ssh"

    def __str__(self) -> str:
        noun = "host" if self.kind == "ssh" else self.kind
        return f"{noun} {self.name}" if self.name else f"the {noun}"
