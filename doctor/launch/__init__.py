"""Read a launch from the ways in which people write one."""
