"""Read code that calls vLLM: the user's own files, and installed packages."""
