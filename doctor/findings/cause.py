from msgspec import Struct


class Cause(Struct, frozen=True):
    """The manual page of a finding, which is the docstring of the function that makes it."""

    id: str
    docstring: str

    @property
    def text(self) -> str:
        return "\n".join(line.strip() for line in self.docstring.strip().splitlines())

    @property
    def summary(self) -> str:
        return self.text.partition("\n")[0]
