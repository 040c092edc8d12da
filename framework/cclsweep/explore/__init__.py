"""Beyond the declared vectors: single cases, shrinking, fuzzing and reproducers."""
