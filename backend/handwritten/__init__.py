"""Software pipelining of hand-written assembly, whose registers are already assigned."""
