"""The output folder: its files, whose they are, and which are current."""
