"""Run the causes' rules and log signatures on a Snapshot, and order the findings."""
