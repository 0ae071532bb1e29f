"""Times this project and its peers in turn. See docs/performance.md."""
