"""Run child processes against a deadline."""
