"""The graph of the 96 classes."""

from atlasasm.isa.classes import BOUNDARY_BYTES, CLASS_COUNT, UNITY_CLASSES, mirror, neighbours
from atlasasm.isa.operands import PhiAddress

CLASSES = range(CLASS_COUNT)


def test_known_classes():
    assert [mirror(class_) for class_ in (0, 5, 95)] == [3, 2, 92]
    assert neighbours(0) == (1, 6, 12, 24, 48)
    assert neighbours(94) == (46, 70, 82, 88, 93, 95)
    assert tuple(map(mirror, UNITY_CLASSES)) == UNITY_CLASSES[::-1]


def test_the_mirror_pairs_classes_and_keeps_the_graph():
    for class_ in CLASSES:
        assert mirror(mirror(class_)) == class_ != mirror(class_)
        assert mirror(class_) not in neighbours(class_)
        assert set(map(mirror, neighbours(class_))) == set(neighbours(mirror(class_)))


def test_neighbours_are_mutual_and_ascending():
    for class_ in CLASSES:
        assert len(neighbours(class_)) == (6 if class_ % 3 == 1 else 5)
        assert neighbours(class_) == tuple(c for c in CLASSES if class_ in neighbours(c))


def test_phi_addresses_span_the_boundary_pool():
    assert PhiAddress(5, 12, 200).offset == 5 * 12288 + 12 * 256 + 200
    assert PhiAddress(95, 47, 255).offset + 1 == BOUNDARY_BYTES == 1_179_648
