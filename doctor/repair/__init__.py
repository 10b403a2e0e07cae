"""Turn findings into a working venv: choose a stack, lock it, build it, verify it, swap it in."""
