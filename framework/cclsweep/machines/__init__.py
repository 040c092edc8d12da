"""Chips, their wiring, cluster descriptors, and where a mesh is placed."""
