"""Run child processes against a deadline: programs, forks, and the examined interpreter."""
