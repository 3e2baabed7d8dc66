"""The methods: each with its network, batches, loss and heatmap."""
