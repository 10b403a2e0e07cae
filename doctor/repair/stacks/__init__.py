"""What the published releases hold, and which of them suits a machine."""
