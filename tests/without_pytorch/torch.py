"""Hides PyTorch, which only the tests install, so that commands run as they do for users."""

raise ModuleNotFoundError("No module named 'torch'", name="torch")
