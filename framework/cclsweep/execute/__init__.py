"""This package runs one vector, inside a worker, and says what happened."""
