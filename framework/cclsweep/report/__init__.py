"""Everything that reads results and writes none."""
