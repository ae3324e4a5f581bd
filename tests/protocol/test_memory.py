"""Memory that is used again, and memory that a worker shares."""

import logging
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from support.fetching import reading
from support.processes import wait_until
from xrayfeed.generator.service.replies import ReplyMemory
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.buffers import batch_allocator
from xrayfeed.protocol.layout import layout
from xrayfeed.protocol.wire.shared_memory import BlockReader, SharedBlock


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    allocate = batch_allocator(load_recipe("avocado"))
    first = allocate(2)["image"]
    address, kept = first.ctypes.data, torch.from_numpy(first)[1, 0, ::2]
    del first
    second = allocate(2)["image"]
    assert second.ctypes.data != address
    del kept
    assert allocate(1)["image"].ctypes.data == address
    assert allocate(3)["image"].ctypes.data != address


def test_a_slot_keeps_its_tuples_until_it_is_asked_for_again(tiny):
    memory, fields = ReplyMemory("cpu"), layout(tiny)
    tokens = [memory.batch(fields, 4, slot)[1].token for slot in (0, 1, 2, 0, 1, 2)]
    assert len(set(tokens)) == 3 and tokens[:3] == tokens[3:]
    assert ReplyMemory("cpu").batch(fields, 4, 0)[1].token not in tokens


def test_a_reader_opens_only_the_block_that_was_named_to_it(tmp_path):
    block, other = SharedBlock(5), SharedBlock(5)
    block.memory[:] = range(5)
    seen = BlockReader().read(block.address)
    assert seen.tolist() == list(range(5)) and not seen.flags.writeable
    (tmp_path / "private").write_text("secret")
    with (tmp_path / "private").open() as file:
        for descriptor in (file.fileno(), other.address.descriptor, 10**6):
            assert (
                BlockReader().read(block.address.model_copy(update={"descriptor": descriptor}))
                is None
            )
    address = block.address
    del block
    assert BlockReader().read(address) is None and seen.tolist() == list(range(5))


@pytest.mark.parametrize(("setting", "way"), [("1", "in shared memory"), ("0", "in frames")])
def test_both_ways_deliver_the_same_and_leave_nothing_open(
    service, tiny, monkeypatch, caplog, setting, way
):
    def blocks():
        folders = [Path(f"/proc/{each.pid}/fd") for each in service.roster().workers]
        opened = []
        for link in (link for folder in folders for link in folder.iterdir()):
            # A descriptor may be closed at any moment.
            with suppress(OSError):
                opened.append(str(link.readlink()))
        return {name for name in opened if "memfd:xrayfeed" in name}

    monkeypatch.setenv("XRAYFEED_SHARED_MEMORY", setting)
    caplog.set_level(logging.INFO, "xrayfeed")
    before = blocks()
    with reading(tiny, [service.endpoint], 37) as reader:
        reader.read(30)
        assert bool(blocks() - before) == (setting == "1")
    assert way in caplog.text
    wait_until(lambda: blocks() <= before)
