"""The middle end: the IR and the passes that know nothing of any machine."""
