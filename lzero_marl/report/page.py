"""Writing a page that holds all that it needs."""

from pathlib import Path
from typing import Any

import jinja2

from lzero_marl.utils.outputs import output


def write_page(path: Path, template: str, **values: Any) -> None:
    """Every value is escaped, and the page's own policy forbids it to load anything."""
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("pages")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # and keys stay in their order
    text = pages.get_template(template).render(values)
    with output(path) as partial:
        partial.write_text(text, "utf-8", "replace")
