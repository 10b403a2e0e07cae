"""A short, seeded run of each fuzzer's harness, which raises if its reader is at fault."""

from importlib import import_module
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz import READERS


@pytest.fixture(scope="module", params=READERS)
def harness(request, tmp_path_factory):
    module = import_module(f"fuzz.readers.{request.param}")
    seeds = list(module.seeds(tmp_path_factory.mktemp("seeds")))
    return module, lambda random: random.choice(seeds)


@settings(max_examples=100)
@given(seed=st.integers(0, 1 << 32), rounds=st.integers(0, 3), cut=st.none() | st.integers(0, 2000))
def test_a_changed_input_is_read_or_refused(harness, seed, rounds, cut):
    (module, a_seed), random = harness, Random(seed)
    data = a_seed(random)
    for _ in range(rounds):
        data = module.mutate(data, random)[: module.MAX_SIZE]
    module.exercise(data[:cut])
