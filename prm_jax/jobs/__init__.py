"""The engine of experiments: configs, jobs and their hashes, the work folder, and memory."""
