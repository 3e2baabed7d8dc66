"""The experiments that `pipelines/reproduce.py` runs."""
