"""This package holds the two SQLite files, vectors.db and results.db. No other knows their schema."""
