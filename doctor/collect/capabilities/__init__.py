"""The flags, architectures and quantizations that the installed vLLM accepts."""
