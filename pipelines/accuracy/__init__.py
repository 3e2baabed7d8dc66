"""The methods that the accuracy benchmark compares."""
