"""What generators and trainers agree on: recipes, batch layouts and the wire."""

import lazy_loader

# Loaded on first use, so that the errors can be had without Pydantic.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
