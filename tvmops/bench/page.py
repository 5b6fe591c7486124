"""A report as one web page that needs no other file."""

from html import escape
from importlib import resources
from string import Template

from tvmops.bench.charts import charts
from tvmops.bench.results import Report
from tvmops.bench.tables import TextTable, layer_table, summary_table


def render_page(report: Report) -> str:
    figures = (
        f"<h2>{title}</h2>\n<figure>{svg}<figcaption>{caption}</figcaption></figure>"
        for title, caption, svg in charts(report)
    )
    return Template(resources.files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(report.title),
        summary=_table(summary_table(report)),
        notes="\n".join(f"<p class='note'>{escape(note)}</p>" for note in report.notes()),
        figures="\n".join(figures),
        layers=_table(layer_table(report)),
    )


def _table(grid: TextTable) -> str:
    def cell(tag: str, column: int, text: str, is_loss: bool = False) -> str:
        classes = ("text" if column < grid.text_columns else "number") + " loss" * is_loss
        return f"<{tag} class='{classes}'>{escape(text)}</{tag}>"

    rows = ["".join(cell("th", column, header) for column, header in enumerate(grid.headers))]
    rows += ["".join(cell("td", column, *content) for column, content in enumerate(row)) for row in grid.rows]
    return "<div class='wide'><table>\n" + "".join(f"<tr>{row}</tr>\n" for row in rows) + "</table></div>"
