"""From a volume to an object model, its starter recipe, and its comparison with the scan."""
