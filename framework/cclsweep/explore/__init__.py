"""This package goes beyond the declared vectors: single cases, shrinking, fuzzing and reproducers."""
