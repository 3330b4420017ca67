"""QMIX on GoBigger t2p2."""

from lzero_marl import make_configs, train_script
from zoo.baselines import QMIX
from zoo.gobigger.config.shared import SHARED

AS_MANY_AGENTS = {"policy.learn.batch_size": None, "policy.learn.batch_teams": 64}  # as in the planner's batch
main_config, create_config = make_configs(SHARED | QMIX | AS_MANY_AGENTS | {"exp_name": "runs/gobigger_qmix"})

if __name__ == "__main__":
    train_script(__file__)
