"""Error messages that several causes share, and the parsers that tell those causes apart."""
