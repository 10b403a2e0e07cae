"""The parts of faults.py: what is injected, how it is run, and how an answer is scored."""
