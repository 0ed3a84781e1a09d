"""Each parser of our own, given damaged text."""

import random

import pytest

from tests.extremes.parsers import fuzz, parsers


@pytest.mark.parametrize("name", parsers())
def test_damaged_text_is_refused_cleanly_or_read(name):
    parse, sample = parsers()[name]
    parse(sample)
    rng = random.Random(name)
    accepted = sum(fuzz(rng, name) for _ in range(150))
    assert accepted or name == "invitation", "the damage never gets past the first check"
