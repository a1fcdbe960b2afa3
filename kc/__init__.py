"""A retargetable software-pipelining compiler."""
