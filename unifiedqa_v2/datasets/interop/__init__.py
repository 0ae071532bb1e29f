"""Prepared data as seqio and TFDS see it. The only part of the catalogue that needs TensorFlow."""
