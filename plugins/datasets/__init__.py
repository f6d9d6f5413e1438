"""The built-in data sets."""

from faircover.core.hooks import Plugin, hookimpl

_SENSITIVE = "sensitive keep_sensitive"


def _plugin(name: str, target: str, summary: str, options: str = _SENSITIVE) -> Plugin:
    return Plugin(name, f"{__name__}.{target}", summary, options)


@hookimpl
def faircover_datasets() -> list[Plugin]:
    return [
        _plugin(
            "synthetic",
            "synthetic:Synthetic",
            "A generated graph, biased against a minority; needs no files",
            "nodes degree classes features minority bias seed keep_sensitive",
        ),
        _plugin("cora", "planetoid:Cora", "Citations: 2,708 papers, 7 topics"),
        _plugin("citeseer", "planetoid:CiteSeer", "Citations: 3,327 papers, 6 topics"),
        _plugin("pubmed", "planetoid:PubMed", "Citations: 19,717 papers, 3 topics"),
        _plugin("cs", "word_graphs:CS", "Coauthors in computer science: 18,333 people, 15 fields"),
        _plugin("physics", "word_graphs:Physics", "Coauthors in physics: 34,493 people, 5 fields"),
        _plugin("dblp", "word_graphs:DBLP", "Citations: 17,716 papers, 4 areas"),
    ]
