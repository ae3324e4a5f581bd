"""A recipe is of one of two kinds. One with a `[phantom]` section makes tomograms."""

from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.recipes.schema.sources import ModelSource
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe

Recipe = RadiographRecipe | TomogramRecipe


def kind_of(table: object) -> type[Recipe]:
    keys = {str(key).strip().lower() for key in table} if isinstance(table, dict) else set()
    return TomogramRecipe if "phantom" in keys else RadiographRecipe


def models_of(recipe: Recipe) -> tuple[ModelSource, ...]:
    """The products', and then the contaminants'."""
    if isinstance(recipe, TomogramRecipe):
        return ()
    return *recipe.object.models, *(kind.model for kind in recipe.kinds if kind.model)


def with_models(recipe: Recipe, models: list[ModelSource]) -> Recipe:
    if isinstance(recipe, TomogramRecipe):
        return recipe
    rest = iter(models)
    own = tuple(next(rest) for _ in recipe.object.models)
    kinds = tuple(k.model_copy(update={"model": k.model and next(rest)}) for k in recipe.kinds)
    contaminants = recipe.contaminants and recipe.contaminants.model_copy(update={"kinds": kinds})
    product = recipe.object.model_copy(update={"models": own})
    return recipe.model_copy(update={"object": product, "contaminants": contaminants})
