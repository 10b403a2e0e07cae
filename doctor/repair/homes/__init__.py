"""The files that an environment is installed from, with a back end for each kind."""
