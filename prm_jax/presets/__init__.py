"""Values that several configs start from. `plans.reward_config` is the public way in."""
