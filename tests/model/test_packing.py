import hypothesis
import numpy as np
from hypothesis import strategies as st

from unifiedqa_v2.model.packing import best_fit, pack_inputs, pack_targets


def test_the_layout_in_the_docstring():
    inputs = pack_inputs([[[7, 8, 1], [9, 1]], [[4, 5, 6, 1]]], 2, 6)
    assert inputs.encoder_input_tokens.tolist() == [[7, 8, 1, 9, 1, 0], [4, 5, 6, 1, 0, 0]]
    assert inputs.encoder_segment_ids.tolist() == [[1, 1, 1, 2, 2, 0], [1, 1, 1, 1, 0, 0]]
    targets = pack_targets([[(1, [3, 1]), (2, [1])], [(1, [2, 1])]], 3, 2)
    assert [field.tolist() for field in targets] == [
        [[3, 1], [1, 0], [2, 1]],
        [[0, 3], [0, 0], [0, 2]],
        [[1, 1], [2, 0], [1, 1]],
        [[0, 1], [0, 0], [0, 1]],
        [0, 0, 1],
    ]


@hypothesis.given(st.lists(st.integers(1, 64), min_size=1, max_size=200))
def test_best_fit_places_each_once_and_leaves_no_two_rows_that_could_be_one(lengths):
    lengths = np.array(lengths)
    rows = best_fit(lengths, lambda _: 64)
    assert sorted(index for row in rows for index in row) == list(range(len(lengths)))
    filled = sorted(lengths[row].sum() for row in rows)
    assert filled[-1] <= 64
    assert len(rows) == 1 or filled[0] + filled[1] > 64
