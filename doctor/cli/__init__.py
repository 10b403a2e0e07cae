"""The command line: arguments, the terminal and the exit status. `doctor.app` does the work."""
