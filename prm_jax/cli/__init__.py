"""The command line: the only package with flags.

A command is a module with a docstring (its help), `define_flags(flag_values)` and
`main(flag_values)`. It is imported only when it runs, so that data commands start without JAX.
"""
