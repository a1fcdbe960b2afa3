"""Dividing loops among cores: `division` decides which can be, and `spread` rewrites the kernel."""
