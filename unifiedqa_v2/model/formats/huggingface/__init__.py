"""Hugging Face folders and repositories. A model gives transformers' logits, or is refused."""
