"""Real Ray, always in a network namespace of its own."""

import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import yaml

import tiny
from lzero_marl import Agent, UserError, train
from lzero_marl.config.files import merged
from lzero_marl.entry import report, sweep
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.runs.trials import read_status
from lzero_marl.tasks import register
from parallel import Cues, mean_return
from sealed import attempts_to_leave, listening, run_sealed

BIN, ADDRESS = Path(sys.executable).parent, "127.0.0.2:6390"
EXAMPLES = Path(__file__).parents[1] / "examples" / "extending"
DECODING = {"policy.algorithm": f"{EXAMPLES}/auxiliary_loss.py:ALGORITHM", "policy.type": "ma_muzero"}
SMALL = tiny.config(["parallel:Cues"], "ma_efficientzero", 320, run__save_seconds=0.2, run__log_iters=8)
HANGING = {"tasks": ["parallel:Hangs"], "manager.step_timeout": 2}


def launch(experiments, *flags):
    Path("sweep.yaml").write_text(yaml.safe_dump(experiments))
    command = [BIN / "lzero-marl", "sweep", "sweep.yaml", "--out", "out", *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def text(path):
    return Path(path).read_text() if Path(path).exists() else ""


def wait_for(condition, process):
    while not (found := condition()):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.1)
    return found


def start_two_nodes():
    Path("ray_bootstrap_config.yaml").write_text("{}")
    env = os.environ | {"HOME": os.getcwd(), "RAY_USAGE_STATS_ENABLED": "0"}
    node = [BIN / "ray", "start", "--num-cpus=1", '--resources={"TPU": 0}', "--object-store-memory=100000000"]
    head = ["--head", "--port=6390", "--include-dashboard=false"]
    for i, role in [(2, head), (3, [f"--address={ADDRESS}"])]:
        subprocess.run([*node, f"--node-ip-address=127.0.0.{i}", *role], env=env, check=True, stdout=subprocess.DEVNULL)


def on_two_nodes():
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1", RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)
    )
    start_two_nodes()
    experiments = {
        "killed": {"run": "parallel:Cues", "config": SMALL},
        "hung": {"run": "parallel:Cues", "config": merged(SMALL, {"env": HANGING})},
        "pool": {"run": "parallel:Cues", "config": SMALL | {"run.collectors": 2, "run.max_staleness": 16}},
    }
    process = launch(experiments, "--address", ADDRESS)
    victims = {
        "killed": lambda: read_status(Path("out/killed/seed0")).pid,
        "pool": lambda: int(re.search(r"Collector 1 is process (\d+)", text("out/logs/pool/seed0.log"))[1]),
    }
    while victims:
        name = wait_for(
            lambda: next((n for n in victims if text(f"out/{n}/seed0/metrics.jsonl").count("train") > 16), None),
            process,
        )
        os.kill(victims.pop(name)(), signal.SIGKILL)
    output = process.communicate()[0]
    assert process.returncode == 1 and "2 of 3 trials are finished" in output and "Traceback" not in output, output
    assert len({read_status(Path("out", name, "seed0")).node for name in experiments}) == 2

    assert re.search(r"Resuming at [1-9]", text("out/logs/killed/seed0.log"))
    alone = train("parallel:Cues", out="alone", settings=SMALL)
    ours, theirs = (torch.load(f"{run}/ckpt/ckpt_latest.pth.tar")["model"] for run in ("out/killed/seed0", alone))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)

    assert "Collector 1 was replaced" in text("out/logs/pool/seed0.log")
    agent = Agent.load("out/pool/seed0@latest", settings={"policy.eval.temperature": 0})
    assert mean_return(agent, Cues()) > 3.8  # random: 4/3
    assert max(row.get("staleness", 0) for row in read_metrics(Path("out/pool/seed0/metrics.jsonl"))) == 16

    assert "took longer than env.manager.step_timeout" in read_status(Path("out/hung/seed0")).error
    assert "out/hung/seed0: It failed" in text(report("out", out="report.html"))
    assert "took longer" in text("report.html") and "took longer" in text("report.csv")
    resume_an_example()


@pytest.mark.long
def test_a_sweep_on_two_nodes_survives_a_killed_trial_a_killed_collector_and_a_failure():
    run_sealed(on_two_nodes)


def on_this_machine():
    config = merged(
        SMALL, DECODING | {"policy.learn.learning_rate": 3e-3, "run.reanalysers": 1, "run.wandb": "offline"}
    )
    process, addresses = launch({"one": {"run": "parallel:Cues", "config": config, "resources": {"cpu": 0.5}}}), set()
    while process.poll() is None:
        addresses |= listening()
        time.sleep(0.3)
    output = process.stdout.read()
    assert process.returncode == 0 and len(output.splitlines()) == 7, output
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, addresses
    assert attempts_to_leave() == 0
    with socket.socket(type=socket.SOCK_DGRAM) as probe:  # the count can rise: a documentation address, and no packet
        assert probe.connect_ex(("192.0.2.1", 9)) and attempts_to_leave() == 1

    assert "Reanalyser 0 is process" in text("out/logs/one/seed0.log")
    assert (
        mean_return(Agent.load("out/one/seed0@latest", settings=DECODING | {"policy.eval.temperature": 0}), Cues())
        > 3.8
    )
    (log,) = Path("out/one/seed0/wandb").glob("offline-run-*/*.wandb")
    assert b"eval/parallel:Cues/return_mean" in log.read_bytes() and b"train/decoding_loss" in log.read_bytes()

    Path("more.yaml").write_text("two: {run: lbf_mz}")
    with pytest.raises(UserError, match=r"Cannot join a Ray cluster at 127\.0\.0\.1:9"):
        sweep("more.yaml", out="more", address="127.0.0.1:9")


@pytest.mark.long
def test_a_local_sweep_with_actors_and_wandb_stays_on_loopback():
    run_sealed(on_this_machine)


def resume_an_example():
    """With a registered family, which its trial must be handed."""
    algorithm = f"{EXAMPLES}/dynamics.py:ALGORITHM"
    config = tiny.config(["tiny:delay:1"], updates=1000, policy__algorithm=algorithm, policy__options__dropout=0.5)
    register(tiny.FAMILY)
    for updates, where in [(13, {"local": True}), (32, {"address": ADDRESS})]:
        experiment = {"run": "lbf_mz", "config": config, "stop": {"train_iter": updates}}
        Path("gru.yaml").write_text(yaml.safe_dump({"gru": experiment}))
        ((trial, error),) = sweep("gru.yaml", out="gru", **where).items()
        assert not error, error
    assert "Resuming at" in text("gru/logs/gru/seed0.log")
    alone = train("lbf_mz", out="unbroken", max_train_iter=32, settings=config)
    resumed, unbroken = (torch.load(run / "ckpt/ckpt_latest.pth.tar")["model"] for run in (trial, alone))
    assert all(torch.equal(resumed[name], unbroken[name]) for name in unbroken)

    code = f"""import lzero_marl, pytest, tiny
lzero_marl.extend.register(tiny.FAMILY)
with pytest.raises(lzero_marl.UserError, match="GruDynamics.*dynamics.py:ALGORITHM"):
    lzero_marl.Agent.load({str(trial)!r})
print(lzero_marl.Agent.load({str(trial)!r}, algorithm={algorithm!r}).act([[1, 0, 0, 0]]))"""
    assert re.fullmatch(
        r"\([012],\)\n", subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True).stdout
    )
