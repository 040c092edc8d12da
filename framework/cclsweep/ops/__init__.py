"""The shipped collectives, one file for each."""
