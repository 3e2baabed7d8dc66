"""The checks that only a GPU can pass."""
