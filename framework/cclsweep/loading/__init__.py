"""Loading modules and sweepconf.py, and keeping the vector store up to date with them."""
