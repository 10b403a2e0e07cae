"""What several log signatures read from the same log entry."""
