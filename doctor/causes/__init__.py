"""One module for each finding id: its page, its rules, its log signatures and its remedies.

The engine finds the modules by itself. Causes refer to each other in cycles, so one imports
another only as a module, and uses its names only inside functions.
"""
