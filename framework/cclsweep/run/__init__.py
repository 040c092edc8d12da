"""The Runner, and what it needs to recover from faults and to spread work out."""
