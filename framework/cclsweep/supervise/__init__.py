"""This package carries a plan out: it judges each outcome, recovers from faults and stores the results."""
