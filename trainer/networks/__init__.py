"""A network for each task, with its loss and its score."""
