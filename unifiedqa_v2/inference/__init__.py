"""From questions to answers: batching, decoding, scoring, and the UnifiedQA class."""
