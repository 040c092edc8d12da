"""This package holds everything that reads results and writes none."""
