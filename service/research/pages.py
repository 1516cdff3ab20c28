"""Self-contained HTML pages: no request leaves them, and users' text stays text."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_page(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("service.research"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    plotly_js = files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8")
    return environment.get_template(template).render(plotly_js=plotly_js, **values)
