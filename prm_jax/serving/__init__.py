"""`prm-jax serve`: any scorer behind HTTP."""
