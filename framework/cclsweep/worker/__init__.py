"""This package holds the processes that open devices, and the means of starting, watching and ending them."""
