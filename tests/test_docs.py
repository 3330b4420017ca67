import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from lzero_marl import train
from lzero_marl.arguments import command_parser
from lzero_marl.cli import main
from lzero_marl.config import Config
from lzero_marl.config.keys import key_names
from lzero_marl.entry.sweeps.experiments import read_trials

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]
TINY = {"max_env_step": 400, "env.n_evaluator_episode": 2, "policy.eval.final_episodes": 0}


def test_the_config_page_is_current():
    assert runpy.run_path(DOCS / "config_page.py")["page"]() == (DOCS / "config.md").read_text()
    assert runpy.run_path(DOCS / "config_page.py")["lightzero_page"]() == (DOCS / "lightzero.md").read_text()


def test_the_results_page_shows_the_raw_scores(monkeypatch):
    monkeypatch.syspath_prepend(DOCS)
    assert runpy.run_path(DOCS / "results_page.py")["page"]() == (DOCS / "results.md").read_text()


def test_the_raw_scores_are_those_of_the_sweep_files_trials(monkeypatch):
    monkeypatch.chdir(DOCS.parent)
    for file in (DOCS.parent / "results").glob("*.yaml"):
        trials = {str(trial.path) for trial in read_trials(file) if trial.config.stages[-1:] != ["pretrain"]}
        assert set(json.loads(file.with_suffix(".json").read_text())) == trials


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


@pytest.fixture
def run_code(monkeypatch):
    """Runs a page's Python on a tiny budget, and gives the names that there are after each block."""

    def quickly(*given, settings=None, **options):
        few = {"env.n_evaluator_episode": 2, "env.collector_env_num": 4, "policy.eval.final_episodes": 2}
        return train(*given, **options | {"max_env_step": 400}, settings=few | (settings or {}))

    def run(page):
        names = {"__name__": "__main__"}
        for code in blocks(page, "python"):
            exec(code, names)
            yield names

    monkeypatch.setattr("lzero_marl.train", quickly)
    return run


def test_every_page_with_python_has_a_test_here():
    tested = Path(__file__).read_text()
    assert all(f'{page.name}"' in tested for page in PAGES if blocks(page, "python"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_the_commands_of_a_page_parse_and_name_what_exists(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "lzero-marl":
            parsed, rest = command_parser().parse_known_args(words)
            named = {word.partition("=")[0] for word in [*getattr(parsed, "settings", ()), *rest]}
            assert {name for name in named if not name.startswith("policy.options.")} <= set(key_names(Config)), line
        if program == "python":
            assert (DOCS.parent / words[0]).is_file()


def test_the_readme_trains_a_team_and_plays_an_episode(run_code):
    (names,) = run_code("../README.md")
    assert names["env"].day == 40


@pytest.mark.long
def test_the_examples_of_your_own_environment_run(run_code):
    for names in run_code("environments/own.md"):
        observations, _ = (
            names["simple_spread_v4"].parallel_env if "simple_spread_v4" in names else names["make_env"]
        )().reset(seed=0)
        assert names["agent"].act(observations).keys() == observations.keys()


def test_the_example_of_the_simulator_runs(run_code):
    (names,) = run_code("simulator.md")
    assert names["agent"].explain()[0]["actions"]["0"]["visits"] > 0


def test_the_first_example_of_extending_runs(run_code):
    (names,) = run_code("extending.md")
    assert "smoothness_loss" in (names["run"] / "metrics.jsonl").read_text()


@pytest.mark.long
def test_the_examples_of_the_api_run(monkeypatch):
    names = {"__name__": "example"}
    quick = {
        "episodes=100": "episodes=2",
        "100_000": "200",
        'out="runs/lbf", settings={': f'out="runs/lbf", settings={TINY} | {{',
    }
    for code in blocks("api.md", "python"):
        for written, small in quick.items():
            code = code.replace(written, small)
        exec(code, names)
    assert len(names["scores"]["tasks"]) == 5 and Path("team.gif").stat().st_size and names["done"]
    assert list(Path(names["main_config"].exp_name).rglob("ckpt_*.pth.tar"))


def test_the_search_example_prints_what_it_says(capsys):
    (code,) = [block for block in blocks("api.md", "python") if "expand" in block]
    exec(code, {})
    assert capsys.readouterr().out == code.rpartition("# ")[2]


@pytest.mark.long
def test_the_tutorial_runs_on_small_budgets(monkeypatch):
    for name in ("examples", "zoo"):
        Path(name).symlink_to(DOCS.parent / name)
    monkeypatch.setattr(sys, "path", sys.path[:])
    names, quick = {}, ["env.n_evaluator_episode=2", "policy.eval.final_episodes=2"]
    for language, block in re.findall(r"```(\w*)\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.S):
        block = (
            re.sub(r"\b(16|24)000\b", "200", block)
            .replace("episodes 200", "episodes 2")
            .replace("episodes 20", "episodes 2")
        )
        if language == "python":
            exec(block, names)
            continue
        for line in block.splitlines():
            program, *words = shlex.split(line)
            if program == "lzero-marl":
                main(words + quick * (words[0] == "train"))
            else:  # it needs a package index, so CI runs it
                assert line in (DOCS.parent / ".ci/run").read_text()
    assert all(Path(name).stat().st_size for name in ("why.html", "first.html", "first.tex", "cans.gif", "chain.html"))
    assert set(names["agent"].explain()["robot_0"]["features"]) == {"cans", "shells", "rest"}


def test_the_keys_that_the_manual_names_exist():
    known = {name.rsplit(".", depth)[0] for name in key_names(Config) for depth in range(3)}
    for page in ("tuning.md", "options.md", "tutorial.md", "method.md"):
        named = re.findall(r"`((?:policy|env|run|population|offline|online)\.[\w.]*\w)[`=]", (DOCS / page).read_text())
        assert named and set(named) <= known, page
