"""The working directory and environment variables that vLLM would start with."""
