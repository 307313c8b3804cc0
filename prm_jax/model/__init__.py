"""The decoder, its heads, its place on devices, and its files."""
