"""Runs a study from its plan to its folder of results."""

import os
from dataclasses import replace
from typing import Any

from faircover.core.errors import require
from faircover.core.interfaces.backend import TrainingSettings
from faircover.core.warnings import WarningText, collecting, reworded, warning_fields, warnings_in
from faircover.experiments.studies import grid
from faircover.experiments.studies.cache import Cache
from faircover.experiments.studies.objects import Objects
from faircover.experiments.studies.plan import read_plan
from faircover.experiments.studies.report import StudyReport, study_folder
from faircover.experiments.studies.results import DataStudy, Findings
from faircover.experiments.studies.slices import result_name
from faircover.experiments.studies.source_code import forget_code
from faircover.experiments.studies.summary_warnings import result_warnings
from faircover.plugins.backends.ranks import is_main_process
from faircover.plugins.backends.training.trainer import check_settings


def study(
    file: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    settings: TrainingSettings | None = None,
    **keys: Any,
) -> StudyReport:
    """Train and measure a grid of data sets, models, scores, strategies, alphas and seeds.

    ``file`` is a TOML study file. ``keys`` are the same keys, such as ``datasets=["cora"]``, and
    override it. They also take the objects that ``run`` takes, and ``groups`` for PyG graphs.
    ``settings`` chooses the hardware; the first seed is the key ``seed``. ``out`` is a folder for
    the tables, the figures and the cache from which a second call resumes. A model or a method
    that fails is listed in the report's ``failures``; if all do, ``InputError`` is raised.
    """
    objects = Objects()
    with collecting() as of_objects:
        plan = read_plan(file, objects.take_from(keys))
    settings = settings or TrainingSettings()
    require(
        settings.seed in (0, plan.seed), "give a study its first seed as seed=, not in settings"
    )
    settings = replace(settings, seed=plan.seed)
    trials, parts = grid.list_trials(plan, objects), grid.list_datasets(plan, objects)
    check_settings(settings)
    folder = None if out is None else study_folder(out)
    for done, part in enumerate(parts):
        settings.progress("Checking the data", done, len(parts))
        with collecting(withhold=True):
            part.load(trials, plan.seed)  # not kept, so that memory holds one at a time
    if folder:
        folder.make("cache")

    forget_code()
    cache, findings = Cache(folder.path / "cache" if folder else None), Findings()
    with collecting() as issued:
        for part in parts:
            data, chosen = part.load(trials, plan.seed)
            DataStudy(part.entry, part.models, data, chosen, settings, cache, findings).run(trials)
    failed = [
        WarningText("study_failure", f"{result_name(failure)} failed: {failure['error']}")
        for failure in findings.failures
    ]
    require(findings.results, "\n".join(["nothing in the study finished:", *failed]))
    of_data = [reworded(w, f"{d['title']}: {w}") for d in findings.datasets for w in warnings_in(d)]
    warnings = [*failed, *cache.warnings, *of_objects, *issued, *of_data]
    report = StudyReport(
        {
            "title": plan.title,
            "plan": plan.model_dump(exclude_unset=True),
            **vars(findings),
            **warning_fields(warnings + result_warnings(findings.results)),
        }
    )
    if folder and is_main_process():
        report.write(folder.path, settings.progress)
    return report
