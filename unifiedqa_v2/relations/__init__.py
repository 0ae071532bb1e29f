"""Relation extraction through question answering, after Mitchell and Riedel (2018)."""
