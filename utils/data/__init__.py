"""Data sets: their layouts, their split and their batches."""
