"""The built-in data sets."""

from faircover.plugin_api import Plugin, hookimpl

_SENSITIVE = "sensitive keep_sensitive"
_POKEC = f"{_SENSITIVE} binary"
_ACS = f"{_SENSITIVE} excerpt coarse_race states definition"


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
        _plugin("cora", "word_graphs:Cora", "Citations: 2,708 papers, 7 topics"),
        _plugin("citeseer", "word_graphs:CiteSeer", "Citations: 3,327 papers, 6 topics"),
        _plugin("pubmed", "word_graphs:PubMed", "Citations: 19,717 papers, 3 topics"),
        _plugin("cs", "word_graphs:CS", "Coauthors in computer science: 18,333 people, 15 fields"),
        _plugin("physics", "word_graphs:Physics", "Coauthors in physics: 34,493 people, 5 fields"),
        _plugin("dblp", "word_graphs:DBLP", "Citations: 17,716 papers, 4 areas"),
        _plugin("german", "fair_graphs:German", "Credit risk of 1,000 people, by sex"),
        _plugin(
            "bail",
            "fair_graphs:Bail",
            "Recidivism of 18,876 people, by race",
            f"{_SENSITIVE} keep_time",
        ),
        _plugin(
            "credit",
            "fair_graphs:Credit",
            "Default or education of 30,000 card holders, by age",
            f"{_SENSITIVE} label",
        ),
        _plugin("nba", "fair_graphs:NBA", "Salaries of 403 basketball players, by country"),
        _plugin("pokec_n", "fair_graphs:PokecN", "Field of work in Pokec-n, by region", _POKEC),
        _plugin("pokec_z", "fair_graphs:PokecZ", "Field of work in Pokec-z, by region", _POKEC),
        _plugin("adult", "adult:Adult", "Table: income of 48,842 people, by sex"),
        _plugin("acs_income", "acs:ACSIncome", "Table: US income quartile, by race", _ACS),
        _plugin("acs_education", "acs:ACSEducation", "Table: US education level, by race", _ACS),
    ]
