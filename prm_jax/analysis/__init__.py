"""From finished jobs to results and notes: what several experiments have in common."""
