"""The doctor in forms that can be carried to a machine with no network."""
