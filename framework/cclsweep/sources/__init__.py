"""This package is where vectors come from: suite modules, tt-metal modules and imported files."""
