"""The half of a rehearsal that the examined interpreter runs.

This folder is copied and imported under another name. So it imports only the standard library and,
by relative names, itself, and it runs on CPython 3.8 and up.
"""
