"""This package decides which stored vectors a run takes, and in what order."""
