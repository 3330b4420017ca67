"""Bad input gives one line that names the cause, and leaves nothing behind."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lzero_marl.cli import main
from lzero_marl.entry.catalog import load_config


def complaint(words, capsys):
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in words])
    out, err = capsys.readouterr()
    err = re.sub(r"\ADerived: .*\n", "", err)
    assert stop.value.code == 2 and out == "" and err.count("\n") == 1
    return err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("lbf_mz policy.learn.batch_teems=3", "Did you mean 'policy.learn.batch_teams'?"),
        ("lbf_mz policy.learn.batch_size=3", "Did you mean 'policy.learn.batch_teams'?"),
        ("lbf_mz num_simulations=3", "Did you mean 'policy.search.num_simulations'?"),
        ("lbf_mz --seed 1 policy.discount=1.5", "policy.discount must be at most 1"),
        ("lbf_mz --tag a policy.discount=high", "policy.discount must be a finite number, not 'high'"),
        ("lbf_mz policy.discount=.nan", "must be a finite number"),
        ("lbf_mz policy.learn.batch_teams=2.5", "must be a whole number"),
        ("lbf_mz policy.learn.batch_teams=true", "must be a whole number"),
        ("lbf_mz policy.learn=3", "policy.learn must be a mapping"),
        ("lbf_mz policy.type=muzero", "Did you mean"),
        ("lbf_mz policy.model.heads=7 policy.model.width=48", "must divide"),
        ("lbf_mz policy.learn.td_steps=2 policy.learn.unroll_steps=2", "must be above policy.learn.unroll_steps"),
        ("lbf_mz policy.other.replay_buffer.capacity=10", "must be above policy.collect.segment_steps"),
        ("lbf_mz policy.other.replay_buffer.capacity=1e12", "policy.other.replay_buffer.capacity"),
        ("lbf_mz policy.search.num_simulations=900000", "past the limit"),
        ("lbf_mz env.tasks=[]", "env.tasks is empty"),
        ("lbf_mz env.tasks=[a", "The value of env.tasks"),
        ("lbf_mz env.eval_tasks=[Pong]", "Unknown task 'Pong'"),
        ("lbf_mz env.eval_tasks=[tiny:delay]", "cannot play tiny:delay"),
        ("lbf_sf_mz env.eval_tasks=[Foraging-2s-8x8-2p-2f-v3]", "has the reward features (reward)"),
        ("lbf_sf_mz policy.task_vectors=[{west:\t-1}]", "tab"),
        ('lbf_sf_mz policy.task_vectors=[{"west":-1}]', "no negative weight"),
        ("lbf_mz discount", "KEY=VALUE"),
        ("lbf_mz --max-env-step 0", "max_env_step must be at least 1"),
        ("lbf_mz --seed x", "invalid int value"),
        ("lbf_mz --sed 1", "unrecognized arguments: --sed"),
        ("lbf_sf_mx", "Did you mean 'lbf_sf_mz'?"),
        ("missing.yaml", "no config file at missing.yaml"),
    ],
)
def test_train(words, message, capsys):
    assert message in complaint(["train", *words.split(" ")], capsys)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train navigation_sf_offline", "no expert data of cn-2 in data/cn-2"),
        ("train navigation_sf_offline data.quality.cn-4=expert", "names no quality for cn-2"),
        ("train navigation_sf_offline --stages ofline", "Did you mean 'offline'?"),
        ("train navigation_sf_offline --stages zero-shot", "needs a checkpoint"),
        ("train lbf_sf_transfer policy.type=ma_q", "which ma_q does not use"),
        ("train lbf_sf_transfer online.freeze=[encodr]", "Did you mean 'encoder'?"),
        ("train lbf_mz env.tasks=cn-2@apples=1", "no reward feature 'apples'"),
        ("collect random --task cn-2 --quality best --episodes 1 --out d", "no quality 'best'"),
        ("collect random --task cn-2 --quality expert --episodes 1 --out d", "goes with the source 'random'"),
        ("collect random --task cn-1 --quality random --episodes 1 --out d", "impossible"),
        ("collect random --task cn-2 --quality random --episodes 0 --out d", "at least 1"),
        ("collect script:math:hypot --task cn-2 --quality medium-replay --episodes 1 --out d", "need a config"),
        ("collect somewhere --task cn-2 --quality medium --episodes 1 --out d", "no run folder"),
        ("adapt somewhere --task cn-2 --out d", "--data PATH, or --episodes N"),
        ("data info somewhere", "no .h5 file"),
    ],
)
def test_transfer(words, message, capsys):
    assert message in complaint(words.split(), capsys)
    assert not os.listdir()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_is_never_dropped_in_silence(capsys):
    assert "no CUDA device" in complaint(["train", "lbf_mz", "policy.cuda=true"], capsys)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("@7", "The folder has ckpt_best.pth.tar"),
        ("@newest", "names no checkpoint"),
        ("/nowhere", "no run folder or checkpoint"),
        ("/ckpt", "no checkpoints"),
        ("/config.yaml", "is not an lzero-marl checkpoint"),
        (" --episodes 0", "at least 1"),
        (" --simulations -1", "at least 0"),
        (" --task Pong", "Unknown task"),
        (" --reward wets=1", "Did you mean 'west'?"),
        (" --reward west", "west=1,east=-1"),
        (" --reward west=nan", "finite"),
        (" --reward west=0", "not zero"),
        (" --replay team.avi", ".gif, .mp4 or .html"),
        (" policy.model.latent_size=5", "do not fit this model"),
    ],
)
def test_eval(lbf_run, words, message, capsys):
    first, *rest = words.split(" ")
    assert message in complaint(["eval", f"{lbf_run}{first}", *rest], capsys)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_damaged_and_foreign_checkpoints(lbf_run, capsys):
    good, path = lbf_run / "ckpt/ckpt_best.pth.tar", Path("bad.pth.tar")
    data, state = good.read_bytes(), torch.load(good)
    flipped = bytearray(data)
    flipped[data.index(state["model"]["encoder.embed.weight"].numpy().tobytes()) + 1] ^= 1
    for content in (b"", data[: len(data) // 2], flipped):
        path.write_bytes(content)
        assert "is damaged" in complaint(["eval", path], capsys)
    for content, message in [
        (torch.nn.Linear(2, 2).state_dict(), "not an lzero-marl checkpoint"),
        ([1], "not an lzero-marl checkpoint"),
        (state | {"model": Trap()}, "not an lzero-marl checkpoint"),
        (state | {"format_version": 99}, "format version 99"),
        (state | {"model": {"w": torch.tensor(torch.nan)}}, "not all finite"),
        (state | {"model": {}}, "do not fit"),
        (state | {"config": 3}, "is damaged"),
        (state | {"spec": {}}, "is damaged"),
        (state | {"spec": state["spec"] | {"task_vectors": []}}, "is damaged"),
    ]:
        torch.save(content, path)
        assert message in complaint(["eval", path], capsys)
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "seed: 1\nenv: {}\nseed: 2\n", "line 3 is not valid YAML: the key 'seed' appears twice"),
        ("a.yaml", "env:\n\ttasks: []\n", "line 2 is not valid YAML: a tab"),
        ("a.yaml", "seed: !!python/object/apply:os.mkdir [sprung]\n", "line 1 is not valid YAML"),
        ("a.yaml", "a: &a [*a]\n", "expands to more than"),
        ("a.yaml", "- seed\n", "must hold a mapping"),
        ("a.py", "x = 1\n", "must define main_config and create_config"),
        ("a.py", "\nx = y\n", "a.py, line 2: NameError"),
    ],
)
def test_config_files(name, text, message, capsys):
    Path(name).write_text(text)
    assert message in complaint(["train", name], capsys)
    assert os.listdir() == [name]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_yaml_as_people_save_it(encoding):
    text = "max_env_step: 50_000\r\nenv.tasks: tiny:delay\r\npolicy:\r\n  learn.learning_rate: 3e-4\r\n"
    Path("mine.YML").write_bytes(text.encode(encoding))
    config = load_config("mine.YML")
    assert (config.max_env_step, config.env.tasks, config.policy.learn.learning_rate) == (50000, ["tiny:delay"], 0.0003)


def test_a_mistake_in_a_config_script_is_one_line():
    Path("mine.py").write_text("from lzero_marl import make_configs\nmake_configs({'sead': 1})\n")
    done = subprocess.run([sys.executable, "mine.py"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "lzero-marl: Unknown config key 'sead'. Did you mean 'seed'?\n")


def test_help_and_config_errors_load_nothing_heavy():
    for words, heavy in [(["--help"], {"numpy", "torch"}), (["train", "lbf_mz", "env.tasks=Pong"], {"torch", "ding"})]:
        code = (
            f"import sys, lzero_marl.cli\ntry: lzero_marl.cli.main({words})\nfinally: print({heavy} & set(sys.modules))"
        )
        assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith("set()\n")


def test_lightzeros_zoo_is_named_when_it_hides_ours():
    for package in ("zoo", "lzero"):
        Path(package).mkdir()
        Path(package, "__init__.py").touch()
    # An editable install finds `zoo.lbf` regardless, so its finder is taken away, as in a wheel's install.
    code = "import sys, lzero_marl.cli; sys.meta_path[:] = [f for f in sys.meta_path if 'editable' not in str(f)]"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; lzero_marl.cli.main(['list'])"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "LightZero's `zoo` package" in done.stderr
