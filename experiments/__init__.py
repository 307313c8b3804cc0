"""Shipped experiments: the jobs of a table, and how their results become it."""
