"""Solutions from files and the built-in task, and their way into rows of tokens."""
