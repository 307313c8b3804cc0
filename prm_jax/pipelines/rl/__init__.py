"""The pipeline of reinforcement learning: its stage, its planner and its tables."""
