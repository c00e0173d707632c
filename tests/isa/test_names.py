"""Which words are names and labels."""

import pytest

from atlasasm.isa.names import is_label, is_name


@pytest.mark.parametrize("word", ["x", "größe", "_x", "r", "r1x", "buf", "Shared", "add", "info"])
def test_a_name_is_a_label_too(word):
    assert is_name(word) and is_label(word)


@pytest.mark.parametrize("word", ["r0", "P15", "Buf3", "shared", "phi", "nan", "_", "1st", "a.b"])
def test_labels_that_are_no_names(word):
    assert is_label(word) and not is_name(word)


@pytest.mark.parametrize("word", ["", "a b", "a-b", "a\n", "@a", "\x1b[0m"])
def test_words_that_are_neither(word):
    assert not is_label(word) and not is_name(word)
