"""The files and ports that a launch names."""
