"""Real radiographs and their labels, as a network takes them."""
