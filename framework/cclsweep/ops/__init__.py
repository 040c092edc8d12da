"""The shipped collectives, one file for each op or pair of ops.

The registry finds every `Op` that a file here defines. Each is written as a user's is, so they also serve as examples.
A file has three things for each op:

- The *calls*, which take `ttnn` as an argument. They are also run on symbols, to get their source, so they may branch
  on the case's fields but not on what ttnn returns.
- The *reference*, which says what one device must hold. `repro` copies it into scripts, with any function that makes
  data, so those may use only numpy, the standard library and other such functions.
- The `Op`, which declares the tensors, the fields and the rules.

A function's parameters name the fields that it reads, so they cannot be renamed freely. `shared.py` has what several
ops need.
"""
