"""Axes, rules, lazy expansion, ids and covers. Nothing here knows what a collective is."""
