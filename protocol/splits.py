"""Training, validation and test tuples have indices of their own, and so objects of their own."""

import operator
from typing import Literal, get_args

from xrayfeed.protocol.errors import InputError

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

# Indices are int64. Training counts up from 0, and at a million tuples a second would need
# 146,000 years to reach the held-out ones.
VALIDATION_START = 2**62
TEST_START = 2**62 + 2**61
_STARTS = dict(zip(SPLITS, (0, VALIDATION_START, TEST_START), strict=True))


def split_of(index: int) -> Split:
    return SPLITS[(index >= VALIDATION_START) + (index >= TEST_START)]


def index_in(split: str, number: int) -> int:
    """A number counts from the split's first tuple. An index of that split stands for itself."""
    if split not in SPLITS:
        raise InputError(f"the split must be train, validation or test, got {split}")
    number = operator.index(number)
    index = number + _STARTS[split] if 0 <= number < VALIDATION_START else number
    if split not in ("train", split_of(index)):
        raise InputError(f"{number} is no index of the {split} split; count from 0")
    return index
