"""Assembly programs: their text, their binary form, and the simulator. Internal to `kc`."""
