"""From token cache to checkpoint: batches, the compiled step and the loop."""
