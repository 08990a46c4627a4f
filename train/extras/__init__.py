"""Trainers and options from beyond the paper. The paper's own files import nothing from here."""
