"""What generators and trainers agree on: recipes, batch layouts and the wire."""

from xrayfeed.protocol.errors import XrayfeedError
from xrayfeed.protocol.recipes.loading import load_recipe, preset_names
from xrayfeed.protocol.recipes.recipe import Recipe

__all__ = ["Recipe", "XrayfeedError", "load_recipe", "preset_names"]
