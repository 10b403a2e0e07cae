"""Everything that writes to a venv, or beside one."""
