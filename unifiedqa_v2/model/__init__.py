"""T5 in Flax, its sharding rules, and weights in and out. Knows nothing of QA."""
