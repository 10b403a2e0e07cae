"""Keep credentials out of facts."""

from __future__ import annotations

import re

REMOVED = "<removed>"


def without_credentials(text: str) -> str:
    """Drop the user, password and query from every URL in `text`."""
    if "://" not in text:
        return text
    return re.sub(r"(://[^\s?]*)\?[^\s;]*", r"\1", without_logins(text))


def without_logins(text: str) -> str:
    """Drop only the user and password, so that the URLs still lead to the same place."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
