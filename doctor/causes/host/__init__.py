"""The host, and which of its GPUs a launch gets."""
