"""From findings to a working venv: choose a stack, lock it, build beside, verify, swap."""
