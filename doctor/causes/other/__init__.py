"""Known bugs of vLLM, and failures whose cause is not known."""
