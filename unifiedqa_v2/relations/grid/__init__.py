"""The experiments of the paper: Tables 1 to 4, and Figures 2 and 3."""
