"""Values of relations, from texts about entities."""
