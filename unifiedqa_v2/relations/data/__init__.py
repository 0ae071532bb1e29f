"""The datasets of relation extraction, made from UWRE and SQuAD."""
