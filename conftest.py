"""Lets `pytest sweeps/all_gather.py` run vectors as tests."""

pytest_plugins = ["cclsweep.pytest_plugin"]
