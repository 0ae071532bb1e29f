"""The engine: tokens in, generations and likelihoods out. It knows nothing of questions."""
