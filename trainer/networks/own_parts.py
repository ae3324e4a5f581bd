"""A user's own network, loss and augmentation. Files hold their names, and never their code."""

import copy
import inspect
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import nn

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.recipe import Recipe

OwnNetwork = nn.Module | Callable[..., nn.Module]
"""A module; or its class or a function that makes it, from nothing or from the recipe."""
OwnLoss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""From the network's output and the target to one number."""
OwnAugmentation = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
"""From a batch's images and targets to the changed ones."""


class OwnParts(NamedTuple):
    network: OwnNetwork | None = None
    loss: OwnLoss | None = None
    augmentation: OwnAugmentation | None = None

    @classmethod
    def of(cls, network: Any = None, loss: Any = None, augmentation: Any = None) -> Self:
        """Each is an object, or its `module:name`. Only a network may stay a class."""
        parts: list[Any] = []
        for role, given in zip(cls._fields, (network, loss, augmentation), strict=True):
            part = imported(given) if isinstance(given, str) else given
            if part is not None and not callable(part):
                raise InputError(f"`{role}` must be a module or a function, got {part!r:.60}")
            parts.append(part() if role != "network" and inspect.isclass(part) else part)
        return cls(*parts)

    @property
    def names(self) -> dict[str, str]:
        """To tell the user which ones a run needs. They are never imported."""
        given = ((role, part) for role, part in self._asdict().items() if part is not None)
        return {role: getattr(part, "__name__", type(part).__name__) for role, part in given}

    def with_copied_network(self) -> Self:
        """For loading weights, which must not change the user's own object."""
        return self._replace(network=copy.deepcopy(self.network))

    def module_for(self, recipe: Recipe) -> nn.Module:
        made: Any = self.network
        if not isinstance(made, nn.Module):
            required = [
                each.name
                for each in inspect.signature(made).parameters.values()
                if each.default is each.empty and each.kind < each.VAR_POSITIONAL
            ]
            if required not in ([], ["recipe"]):
                raise InputError(
                    f"`network`: {self.names['network']} needs {', '.join(required)}; give a "
                    "module, or a function that makes it from nothing or from an argument `recipe`"
                )
            made = made(*[recipe] * len(required))
        if not isinstance(made, nn.Module):
            raise InputError(f"`network` must make a torch.nn.Module, got {type(made).__name__}")
        return made


NO_OWN_PARTS = OwnParts()


def as_target(labels: torch.Tensor) -> torch.Tensor:
    """For the user's code, masks are floats as PyTorch's losses need them. Classes stay whole."""
    return labels.float() if labels.ndim > 1 else labels


def imported(name: str) -> Any:
    """What `module:name` or `folder/file.py:name` stands for."""
    module, colon, attribute = name.rpartition(":")
    if not (module and colon and attribute):
        raise InputError(f"name your own code as module:name, such as my_net:Net; got {name}")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).absolute().parent, Path(module).stem
    # First only for this import, so that the folder's other files hide no installed library.
    sys.path.insert(0, str(folder))
    try:
        return pkgutil.resolve_name(f"{module}:{attribute}")
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot load {name}, from {folder} or the packages: {error}") from None
    finally:
        sys.path.remove(str(folder))
        sys.path += [str(folder)] * (str(folder) not in sys.path)
