from dataclasses import replace

import pytest
from biased_graph import biased_graph


@pytest.fixture(scope="session")
def biased():
    return biased_graph()


@pytest.fixture(scope="session")
def without_proxies():
    return biased_graph(proxies=False)


@pytest.fixture(scope="session")
def flip_rate():
    """The share of a fitted model's predictions that change when every node changes group."""

    def measure(model):
        batch = model.eval().graph.whole(model.hops)
        flipped = replace(model.graph, groups=1 - model.graph.groups).whole(model.hops)
        return float((model(batch).argmax(1) != model(flipped).argmax(1)).float().mean())

    return measure
