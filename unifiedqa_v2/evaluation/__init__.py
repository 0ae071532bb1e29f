"""Scores for a model on tasks and files, their comparison, and the report."""
