"""The kernel language: its syntax, its meaning, and the middle end. Internal to `kc`."""
