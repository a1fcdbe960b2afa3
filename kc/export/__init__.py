"""The files that a real machine's own tools take. Each exporter returns their contents by name."""
