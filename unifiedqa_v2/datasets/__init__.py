"""Where examples come from: the catalogue of datasets, and users' own files."""
