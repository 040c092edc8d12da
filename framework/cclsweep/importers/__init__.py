"""Reading cases from tables, and from the traces of a model."""
