"""One file for each collective. Every Op that a file here defines is found by itself."""
