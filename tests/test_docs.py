import re
import runpy
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_the_config_page_is_current():
    assert runpy.run_path(DOCS / "config_page.py")["page"]() == (DOCS / "config.md").read_text()


def test_the_search_example_prints_what_it_says(capsys):
    (code,) = [
        block for block in re.findall(r"```python\n(.*?)```", (DOCS / "api.md").read_text(), re.S) if "expand" in block
    ]
    exec(code, {})
    assert capsys.readouterr().out == code.rpartition("# ")[2]
