"""Other ways to train and run T5, each with its best settings."""
