"""Turn pasted logs and reports into facts."""
