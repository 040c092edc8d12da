"""One collective call as a typed value: its fields, its machine, its rules and its right answer."""
