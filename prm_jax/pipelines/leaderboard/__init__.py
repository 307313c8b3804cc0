"""Scorers against benchmarks: the stages, and their planner."""
