"""Self-contained HTML pages: no request leaves them, and users' text stays text."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from service.reports.output import writing


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader("service.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The script is most of the page, so it is copied as bytes and never decoded.
    before, after = environment.get_template(template).render(values).split("<!-- plotly -->")
    with writing(path) as draft, draft.open("wb") as page:
        page.writelines([before.encode(), _plotly_js(), after.encode()])


def _plotly_js() -> bytes:
    """Only its script is needed, so the package is found and not imported."""
    package = find_spec("plotly")
    assert package
    assert package.origin
    return (Path(package.origin).parent / "package_data/plotly.min.js").read_bytes()
