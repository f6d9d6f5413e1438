"""The page of ``study``."""

import json
from typing import Any

from faircover.plots.catalogue import study_figures
from faircover.reporting.audit_page import POOL_ASSUMPTION
from faircover.reporting.parts import Facts, Page, Part, Picture, Section
from faircover.studies.report import StudyReport
from faircover.studies.slices import Cell, cell_name, grouped, varying
from faircover.studies.tables import LEGEND, study_tables


def study_page(report: StudyReport) -> Page:
    figures, by_dataset = study_figures(report), grouped(report.results, "dataset")
    sections = [Section("How to read the tables", [LEGEND])]
    for cells in by_dataset:
        title = cells[0]["dataset"]
        parts: list[Part] = [*study_tables(cells, wide=False)]
        parts += [Picture.of(entry.draw()) for entry in figures if entry.dataset == title]
        sections.append(Section(title, parts))
    shown = sum(_shows_a_gap(cell) for cell in report.results)
    promises = {cell["strategy"]: cell["guarantee"] for cell in report.results}
    return Page(
        report.title,
        None,
        f"Coverage differs between groups beyond noise in {shown} of {len(report.results)} cells",
        [
            report.introduction() + " A cell is one model under one method on one data set. It "
            "counts above if the 95% interval of its coverage gap excludes 0.",
            *map(_widest, by_dataset),
        ],
        sections,
        report.remarks(),
        [
            POOL_ASSUMPTION,
            Facts("What each strategy promises", list(promises.items())),
            *map(_data_facts, report.datasets),
            Facts("Plan", [(k, json.dumps(v, ensure_ascii=False)) for k, v in report.plan.items()]),
        ],
    )


def _shows_a_gap(cell: Cell) -> bool:
    return bool(cell["coverage_gap_interval"] and cell["coverage_gap_interval"][0] > 0)


def _widest(cells: list[Cell]) -> str:
    cell = max(cells, key=lambda cell: cell["coverage_gap"] or 0)
    if cell["coverage_gap"] is None:
        return f"{cell['dataset']}: there is no second group to compare with."
    low, high = cell["coverage_gap_interval"]
    return (
        f"{cell['dataset']}: the widest coverage gap is {100 * cell['coverage_gap']:.1f} points "
        f"({100 * low:.1f} to {100 * high:.1f}), for "
        f"{cell_name(cell, varying(cells) or ['model'])}."
    )


def _data_facts(dataset: dict[str, Any]) -> Facts:
    return Facts(
        f"Data: {dataset['title']}",
        [
            ("specification", dataset["name"]),
            ("size", f"{dataset['nodes']:,} rows, {dataset['edges']:,} edges"),
            ("split", ", ".join(f"{part} {rows:,}" for part, rows in dataset["split"].items())),
            ("seeds", str(dataset["seeds"])),
            ("fingerprint", dataset["checksum"]),
            *(("note", note) for note in dataset["notes"]),
        ],
    )
