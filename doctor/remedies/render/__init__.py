"""One renderer for each place where a remedy can be carried out."""
