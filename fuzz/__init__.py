"""Coverage-guided fuzzing of the readers. `docs/limits.md` has the command and the figures."""

READERS = ("elf", "fatbin", "ldcache", "log", "snapshot")
