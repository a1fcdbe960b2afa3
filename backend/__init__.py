"""From IR to a program for one machine. Internal to `kc`."""
