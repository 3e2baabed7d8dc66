"""Running a network over a volume, and going from a heatmap to lesions."""
