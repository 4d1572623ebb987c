import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import Place, to_numpy


def rows_of(y, **options):
    """The row numbers in each part."""
    return [list(x) for x, _ in an.split(np.arange(len(y)), y, **{"seed": 0} | options)]


def assert_partition(parts, rows):
    assert sorted(row for part in parts for row in part) == list(range(rows))


@pytest.mark.parametrize(
    ("rows", "held"),
    # 44,721 is halfway from 2,000 to a million on a log scale, as 2,000 is from 400 to 10,000.
    [(3, 1), (10, 2), (2000, 400), (44_721, 2000), (10**6, 10_000), (1_100_000, 10_000)],
)
def test_default_sizes(rows, held):
    parts = an.split(np.empty((rows, 0)), np.empty((rows, 0)), shuffle=False)
    assert [len(x) for x, _ in parts] == [rows - 2 * held, held, held]


def test_every_backend_gets_the_same_rows_on_its_own_device(place):
    x, y = np.arange(100.0).reshape(50, 2), np.repeat(np.arange(5), 10)
    parts = an.split(place.put(x), place.put(y), seed=0)
    for (part_x, part_y), rows in zip(parts, rows_of(y), strict=True):
        assert Place.of(part_x) == Place.of(part_y) == place
        np.testing.assert_array_equal(to_numpy(part_x), x[rows])
        np.testing.assert_array_equal(to_numpy(part_y), y[rows])


def test_sorted_classes_reach_every_part_in_proportion_and_shuffled():
    y = np.repeat(np.arange(5), 20)
    for rows, share in zip(rows_of(y), (12, 4, 4), strict=True):
        assert list(np.bincount(y[rows])) == [share] * 5
        assert list(y[rows]) != sorted(y[rows])


@pytest.mark.parametrize("fractions", [None, (0.9, 0.05, 0.05), (0.5, 0.5), (0.1, 0, 0.9)])
def test_uneven_classes(fractions):
    chance = np.random.default_rng(0)
    for seed in range(60):
        counts = chance.integers(1, chance.choice([5, 12, 200]), size=chance.integers(3, 9))
        y = np.repeat(np.arange(len(counts)), counts)
        parts = rows_of(y, fractions=fractions, seed=seed)
        assert_partition(parts, len(y))
        plain = rows_of(y, fractions=fractions, stratify=False)
        needed = sum(map(bool, plain))
        assert set(y[parts[0]]) == set(y)
        for rows, unstratified in zip(parts, plain, strict=True):
            if unstratified:
                found = np.bincount(y[rows], minlength=len(counts))
                assert found[counts >= needed].all()
            if min(len(part) for part in plain if part) >= 2 * len(counts):
                assert len(rows) == len(unstratified)
                if unstratified:
                    assert np.abs(found - counts * len(rows) / len(y)).max() < 3


def test_the_seed_decides():
    y = np.arange(100) % 3
    assert rows_of(y, seed=1) == rows_of(y, seed=1) != rows_of(y, seed=2)
    assert rows_of(y, seed=None) != rows_of(y, seed=None)


def test_labels_in_any_form_give_the_same_split():
    pd = pytest.importorskip("pandas")
    y = np.repeat([0, 1, 2], [30, 15, 4])
    names = np.array(["pear", "fig", "apple"])[y]
    for same in (
        y.tolist(),
        y.astype(np.float32),
        y[:, None],
        np.eye(3)[y],
        names,
        names.tolist(),
        names.astype(object),
        pd.Series(names, index=np.arange(49)[::-1]),
        pd.Series(names, dtype="category"),
        pd.Series(y, dtype="Int64"),
        pd.DataFrame({"label": names}),
        pd.get_dummies(names),
    ):
        assert rows_of(same) == rows_of(y)
    assert rows_of(np.linspace(0, 1, 49), stratify=names) == rows_of(y)


def test_containers_keep_their_type():
    pd, sparse = pytest.importorskip("pandas"), pytest.importorskip("scipy.sparse")
    y = np.arange(20) % 2
    rows = rows_of(y)[1]
    frame = pd.DataFrame({"a": range(20), "b": list("ab" * 10)}, index=range(120, 100, -1))
    dev = an.split(frame, pd.Series(y, index=frame.index), seed=0)[1]
    pd.testing.assert_frame_equal(dev[0], frame.iloc[rows])
    assert list(dev[1].index) == list(dev[0].index)
    ragged = [[0] * row for row in range(20)]
    assert an.split(ragged, y, seed=0)[1][0] == [ragged[row] for row in rows]
    matrix = an.split(sparse.coo_array(np.eye(20)), y, seed=0)[1][0]
    np.testing.assert_array_equal(matrix.toarray(), np.eye(20)[rows])


@pytest.mark.parametrize("y", [np.linspace(0, 1, 100), np.arange(100), np.ones((100, 2, 2))])
def test_targets_that_are_not_classes(y):
    parts = rows_of(y)
    assert [len(part) for part in parts] == [60, 20, 20]
    assert_partition(parts, 100)


def test_rare_counts_are_not_forced_into_dev():
    y = np.concatenate([np.zeros(700, int), np.repeat(np.arange(1, 101), 3)])
    assert np.mean(y[rows_of(y)[1]] == 0) == pytest.approx(0.7, abs=0.01)


def test_groups_stay_whole_and_are_stratified():
    lengths = np.random.default_rng(0).integers(1, 10, size=200)
    groups = np.repeat(np.arange(200), lengths)
    y = np.select([groups < 3, groups < 60], [2, 1])
    for seed in range(10):
        parts = rows_of(y, groups=[f"patient {group}" for group in groups], seed=seed)
        assert_partition(parts, len(y))
        assert sum(len(set(groups[rows])) for rows in parts) == 200
        for rows, share in zip(parts, (0.6, 0.2, 0.2), strict=True):
            assert len(rows) / len(y) == pytest.approx(share, abs=0.02)
            assert set(y[rows]) == {0, 1, 2}


def test_a_huge_group_trains_and_no_part_is_empty():
    for seed in range(10):
        parts = rows_of(np.zeros(100), groups=[1, 2] + [0] * 98, seed=seed)
        assert [len(part) for part in parts] == [98, 1, 1]


def test_time_order():
    y = np.arange(10) % 2
    assert rows_of(y, shuffle=False) == [[0, 1, 2, 3, 4, 5], [6, 7], [8, 9]]
    days = np.datetime64("2020-01-01") + np.array([9, 8, 7, 5, 5, 5, 3, 2, 1, 0], "m8[D]")
    assert rows_of(y, times=days) == [[9, 8, 7, 6, 3, 4, 5], [2], [1, 0]]
    by_group = rows_of(y, shuffle=False, groups=list("zzzzyyyxxx"), fractions=(0.6, 0.4))
    assert by_group == [[0, 1, 2, 3, 4, 5, 6], [7, 8, 9]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [0] * 9}, "y has 9 rows, but x has 10"),
        ({"y": None}, "y must be an array"),
        ({"x": [], "y": []}, "at least 3 rows, not 0"),
        ({"x": [1, 2], "y": [0, 1]}, "at least 3 rows, not 2"),
        ({"y": ["a"] * 9 + [None]}, "y has a missing value at row 9"),
        ({"y": [0, np.nan] * 5}, "y has a missing value at row 1"),
        ({"fractions": (0.6, 0.2)}, "add up to 1"),
        ({"fractions": 0.2}, "add up to 1"),
        ({"fractions": (1.2, -0.2)}, "a fraction must be"),
        ({"groups": [0, 1] * 5}, "at least 3 groups, not 2"),
        ({"groups": [0] * 3}, "groups has 3 rows"),
        ({"times": [0] * 10}, "at least 3 different times"),
        ({"times": range(10), "groups": range(10)}, "not both"),
        ({"shuffle": False, "stratify": True}, "cannot be stratified"),
        ({"y": np.ones((10, 2)), "stratify": True}, "no single class"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        an.split(**{"x": np.ones((10, 2)), "y": [0, 1] * 5} | changes)
