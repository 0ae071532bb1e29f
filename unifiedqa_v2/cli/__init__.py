"""The `uqa` command. Commands import their work lazily, so that help comes up at once."""
