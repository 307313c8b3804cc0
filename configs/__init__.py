"""Shipped configs: values and grids."""
