"""BiDAF and FastQA: readers that point at a span of words."""
