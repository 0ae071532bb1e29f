"""UnifiedQA-v2 on JAX."""
