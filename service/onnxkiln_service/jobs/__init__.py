"""Jobs: their records, the durable queue, and the workers that run them."""
