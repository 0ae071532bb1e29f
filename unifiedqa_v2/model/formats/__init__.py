"""The ways in which weights are stored. Each opens to a `StoredModel`."""
