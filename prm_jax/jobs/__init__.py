"""Experiments as graphs of jobs that talk through folders."""
