"""The two SQLite files, vectors.db and results.db."""
