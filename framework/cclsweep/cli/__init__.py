"""This package is the `sweep` command. It parses options, calls a Project, and prints the answer."""
