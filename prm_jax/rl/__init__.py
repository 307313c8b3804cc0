"""Reinforcement learning: a policy learns from the rewards of its own samples."""
