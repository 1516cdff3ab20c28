"""Self-contained HTML pages: no request leaves them, and users' text stays text."""

from base64 import b64encode
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from service.reports.output import writing


def write_page(path: Path, template: str, **values: Any) -> None:
    """An array that the template puts in JSON becomes a reference to an element that holds it."""
    # Arrays and the chart library are most of the page, so they bypass the template as bytes.
    bulk: list[bytes] = []

    def set_aside(array: NDArray[Any]) -> dict[str, str]:
        name = f"array-{len(bulk)}"
        opening = f'<script type="text/plain" id="{name}">'.encode()
        bulk.extend([opening, b64encode(array.tobytes()), b"</script>\n"])
        return {"type": array.dtype.str[1:], "id": name}

    environment = Environment(
        loader=PackageLoader("service.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # each template is rendered once, so compiling is the larger cost
    )
    environment.policies["json.dumps_kwargs"] = {"default": set_aside}
    before, after = environment.get_template(template).render(values).split("<!-- plotly -->")
    bulk += [b"<script>", _plotly_js(), b"</script>"]
    with writing(path) as draft, draft.open("wb") as page:
        page.writelines([before.encode(), *bulk, after.encode()])


def _plotly_js() -> bytes:
    """Only its script is needed, so the package is found and not imported."""
    package = find_spec("plotly")
    assert package
    assert package.origin
    return (Path(package.origin).parent / "package_data/plotly.min.js").read_bytes()
