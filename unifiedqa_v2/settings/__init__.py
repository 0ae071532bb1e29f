"""gin is read here, once, into one dataclass for each command. Nothing else knows of it."""
