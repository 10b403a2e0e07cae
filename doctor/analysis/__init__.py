"""What several causes derive from the same facts. Pure functions of a Snapshot."""
