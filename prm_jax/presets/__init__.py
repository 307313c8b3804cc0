"""Values that several configs start from. A config of your own can import them too."""
