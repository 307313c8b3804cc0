"""Reward models that judge reasoning step by step."""

__version__ = "0.1.0"
