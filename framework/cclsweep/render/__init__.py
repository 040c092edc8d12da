"""Text and files for people and for other tools. Records come in, and nothing is judged here.

In a terminal: `terminal` has the report on a night, `commands` and `tuning` the other commands, and `rows` the results.
In files: `files` writes `dashboard`, `junit`, `markdown` and `superset`, each from one `Summary`.
"""
