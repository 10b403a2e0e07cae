"""Which releases of vLLM run on a machine, by the release table."""
