"""Rehearse a launch with the installed vLLM, without a GPU and without weights."""
