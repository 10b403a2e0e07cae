"""Estimate how a launch spends GPU memory."""
