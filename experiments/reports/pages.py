"""Self-contained HTML pages, in which all text is escaped."""

import base64
from typing import Any

import jinja2

from experiments.storage.results import versions


def render(package: str, template: str, **context: Any) -> bytes:
    """Fills a template from `package`'s `templates` folder. It may extend the shared ones here."""
    loaders = [jinja2.PackageLoader(each) for each in (package, "experiments.reports")]
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["data_url"] = _data_url
    return templates.get_template(template).render(versions=versions(), **context).encode()


def _data_url(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
