"""Recipes: their schema, the presets, and loading them."""
