"""From a recipe, a seed and an index to the scene that a kernel renders."""
