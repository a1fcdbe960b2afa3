"""Machine descriptions: the model and the ISA files that fill it. Internal to `kc`."""
