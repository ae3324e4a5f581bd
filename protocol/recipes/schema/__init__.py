"""The sections of a recipe. docs/recipes.md and docs/dual-energy.md explain each key."""
