"""This package reads the files that hold a model's calls, and turns their collectives into cases."""
