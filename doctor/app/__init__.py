"""The use cases. Each is a function from typed options to a typed result.

Nothing here parses arguments, prints or exits. Progress and questions go through callbacks.
"""
