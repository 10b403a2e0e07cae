"""How a command declines."""

EXIT_OK, EXIT_FOUND, EXIT_REFUSED = 0, 1, 2


class Refusal(Exception):
    """The doctor cannot do its job. The message is one line for the user."""

    def __init__(self, message: str, more: str = "") -> None:
        super().__init__(message)
        self.more = more
        """Further lines, laid out already."""
