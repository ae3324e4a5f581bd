"""Any interleaving of claims, losses and late replies gives each tuple once, in order."""

import numpy as np
from hypothesis import given, settings, strategies as st

from xrayfeed.protocol.wire.pending import PendingBatches, Tally

# At this pace, whatever another link holds is overdue.
IMPATIENT = -1e6
ACTIONS = st.tuples(
    st.sampled_from(["claim", "take over", "deliver", "lose"]), st.integers(0, 2), st.integers(1, 9)
)


@settings(max_examples=300)
@given(sizes=st.lists(st.integers(1, 12), min_size=1, max_size=4), actions=st.lists(ACTIONS))
def test_each_tuple_is_written_exactly_once(sizes, actions):
    tally, held, starts = Tally(), [[], [], []], np.cumsum([0, *sizes])
    pending, writes = PendingBatches(tally), np.zeros(starts[-1], int)
    for start, size in zip(starts, sizes, strict=False):
        pending.post(start, {"image": np.full(size, -1)})

    def act(action, link, most):
        if action in ("claim", "take over"):
            if piece := pending.claim(link, most, 1e6 if action == "claim" else IMPATIENT, 0):
                held[link].append(piece)
        elif action == "lose":
            while held[link]:
                pending.give_back(link, held[link].pop())
        elif held[link]:
            piece = held[link].pop(0)
            indices = np.arange(piece.start, piece.start + piece.count)
            writes[indices] += pending.deliver(
                piece, [(piece.arrays()["image"], indices)], "", (0, 0)
            )

    for action in actions:
        act(*action)
    # Links 1 and 2 freeze with what they hold.
    for _ in range(starts[-1] + len(actions)):
        act("take over", 0, 5)
        act("deliver", 0, 0)
    images = [pending.collect(0).arrays["image"] for _ in sizes]
    assert np.concatenate(images).tolist() == list(range(starts[-1]))
    assert (writes == 1).all() and tally.tuples_by_worker.total() == starts[-1]
