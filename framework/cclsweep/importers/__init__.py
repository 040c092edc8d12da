"""Importers turn a file into cases, for `sweep import`.

A file is a table, with a case on each row, or a trace, which records the calls that a model made. `files.read_cases`
tells which from the file's contents, and takes it down one of two paths:

    a table:  tables.py (rows of cells) -> spellings.py (a case for each row)
    a trace:  tracy.py, tracer.py or mlir.py (a `calls.Trace`) -> cases.py (a case for each call) -> folding.py

A table is imported whole or not at all, since its author can correct it. A trace is what a tool wrote, so a call that
cannot be imported is skipped and counted, and whatever had to be assumed about the others is listed.
"""
