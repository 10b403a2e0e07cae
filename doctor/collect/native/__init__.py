"""The shared objects of torch, vLLM and their companions."""
