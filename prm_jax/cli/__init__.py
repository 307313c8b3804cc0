"""The command line: the only package with flags.

A command is a module that `main.COMMANDS` names, with a docstring (its help and examples),
`define_flags(flag_set)` and `main(flag_values)`. It is imported only when it runs, so that data
commands start without JAX. The `*_flags` modules hold the flags that several commands share.
"""
