"""Help for those who write ISA files: files to start from, and the checks of a finished one."""
