"""From a config to jobs. Experiments that plan a job from equal values share its folder."""
