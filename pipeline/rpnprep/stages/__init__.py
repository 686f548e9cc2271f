"""The three layers over batches of images, and the one function that computes a shard from them."""
