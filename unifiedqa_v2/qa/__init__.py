"""Questions, their text form and their metrics, in plain Python."""
