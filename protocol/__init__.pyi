from .errors import XrayfeedError as XrayfeedError
from .recipes.loading import load_recipe as load_recipe, preset_names as preset_names
from .recipes.recipe import Recipe as Recipe
