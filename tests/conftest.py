import os

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compiling takes longer than what is run
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest

import tiny
from lzero_marl import tasks

tasks.register(tiny.FAMILY)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_curves(request, monkeypatch):
    """Drawing curves.png takes as long as training on a tiny task, so only tests marked `curves` do it."""
    if not request.node.get_closest_marker("curves"):
        monkeypatch.setattr("lzero_marl.entry.trainer.save_curves", lambda *_: None)


@pytest.fixture(scope="session")
def lbf_run(tmp_path_factory):
    """A barely trained run of the main job."""
    from lzero_marl import train

    settings = {"env.n_evaluator_episode": 2, "policy.eval.final_episodes": 2, "run.checkpoint_iters": 10}
    return train("lbf_sf_mz", out=tmp_path_factory.mktemp("lbf") / "run", max_train_iter=24, settings=settings)
