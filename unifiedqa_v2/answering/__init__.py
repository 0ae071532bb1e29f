"""Questions in, answers out: the `UnifiedQA` class, over the engine."""
