"""Chooses how to rewrite each loop nest for the machine at hand."""

from backend.tune.search import tune

__all__ = ["tune"]
