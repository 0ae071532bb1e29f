"""BiDAF and FastQA as a job for the one training loop."""
