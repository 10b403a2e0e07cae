"""Coverage-guided fuzzing of the readers. `docs/limits.md` has the command."""

READERS = ("elf", "fatbin", "ldcache", "log", "snapshot")
