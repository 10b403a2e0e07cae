"""The launch's flags, its model and its use of GPU memory."""
