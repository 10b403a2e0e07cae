"""The exit statuses, and the error that stands for the last of them."""

EXIT_OK, EXIT_FOUND, EXIT_REFUSED = 0, 1, 2


class DoctorError(Exception):
    """The doctor could not do its job: what the command tells by exit status 2.

    The message is one line for the user. `more` holds any further lines, laid out already.
    """

    more = ""
