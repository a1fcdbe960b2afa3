"""Chooses how to rewrite each loop nest for the machine at hand."""

from backend.tune.tuner import Tuner

__all__ = ["Tuner"]
