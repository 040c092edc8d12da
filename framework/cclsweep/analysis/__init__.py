"""What results mean: causes, steps in time, lost coverage and comparisons."""
