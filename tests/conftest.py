import gc
import inspect
import os
import shutil
from functools import partialmethod
from pathlib import Path

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compiling takes longer than what is run
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest

import tiny
from lzero_marl import entry, tasks
from lzero_marl.config import Config

tasks.register(tiny.FAMILY)


def pytest_addoption(parser):
    parser.addoption("--optimiser-off", action="store_true", help="run the tests marked `learns`, which must then fail")
    parser.addoption("--learning-seed", type=int, metavar="N", help="the seed of runs, for the tests marked `learns`")


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.path.name != "test_ray.py")  # the longest go first, or one worker would end alone
    if config.getoption("--optimiser-off"):
        items[:] = [item for item in items if item.get_closest_marker("learns")]
        for item in items:
            item.add_marker(pytest.mark.xfail(strict=True, raises=AssertionError))


def pytest_collection_finish():
    gc.freeze()  # or a tenth of the time goes to scanning the imported libraries for garbage
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def optimiser_off(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--optimiser-off"):
            patch.setattr("lzero_marl.learner.optimiser.Descent.step", lambda _: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def learning_seed(request):
    """Takes the place of the default seed of runs and recordings. Another CPU's rounding is as good as another seed."""
    with pytest.MonkeyPatch.context() as patch:
        if (seed := request.config.getoption("--learning-seed")) is not None:
            patch.setattr(Config, "__init__", partialmethod(Config.__init__, seed=seed))
            for command in (entry.collect, entry.adapt):
                patch.setitem(inspect.unwrap(command).__kwdefaults__, "seed", seed)
        yield


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_pictures(request, monkeypatch):
    """Drawing curves.png and replay.gif takes as long as training on a tiny task, so only marked tests do it."""
    if not request.node.get_closest_marker("curves"):
        monkeypatch.setattr("lzero_marl.worker.trainer.save_curves", lambda *_: None)
        if not request.node.get_closest_marker("replay"):
            monkeypatch.setattr("lzero_marl.play.summary.REPLAY_EPISODES", 0)


@pytest.fixture(scope="session")
def lbf_run(tmp_path_factory):
    """A barely trained run of the main job."""
    from lzero_marl import train

    settings = {"env.n_evaluator_episode": 2, "policy.eval.final_episodes": 2, "run.checkpoint_iters": 10}
    return train("lbf_sf_mz", out=tmp_path_factory.mktemp("lbf") / "run", max_train_iter=24, settings=settings)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs Chromium on PATH, or named by CHROMIUM")
    quiet = ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def visit(browser):
    """Opens a page, which must run without an error and ask for nothing but itself."""
    page, trouble = browser.new_page(), []
    page.on(
        "request",
        lambda request: (
            request.url.startswith("data:") or request.is_navigation_request() or trouble.append(request.url)
        ),
    )
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    yield lambda path: page.goto(Path(path).resolve().as_uri()) and page
    assert not trouble and page.evaluate("window.hacked") is None
    page.close()
