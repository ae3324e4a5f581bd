"""Adds to an integer that other threads of a GPU add to as well. The order cannot matter."""

from collections.abc import Callable
from typing import Any

from numba.core import types
from numba.extending import intrinsic

from xrayfeed.protocol.layout import Array


def _add_to(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = context.make_array(array)(context, builder, arguments[0])
        place = builder.gep(values.data, [context.cast(builder, arguments[1], index, types.intp)])
        added = context.cast(builder, arguments[2], value, array.dtype)
        # On a CPU, one thread has a whole tuple.
        if "cuda" in type(context).__module__:
            builder.atomic_rmw("add", place, added, "monotonic")
        else:
            builder.store(builder.add(builder.load(place), added), place)
        return context.get_dummy_value()

    return types.void(array, index, value), generate


add_to: Callable[[Array, int, int], None] = intrinsic(_add_to)
"""array[index] += value, for a contiguous array of one axis."""
