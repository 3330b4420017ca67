"""A population of five in the four-way world, pushed apart by a diversity loss."""

from lzero_marl import make_configs, train_script

main_config, create_config = make_configs(
    {
        "exp_name": "runs/fourway_population",
        "max_env_step": 40_000,
        "env": {"tasks": ["fourway"], "evaluator_env_num": 8, "n_evaluator_episode": 8},
        "population": {"size": 5, "target": 0.6, "weight": 3.0},  # the goals lie in opposite directions
    }
)

if __name__ == "__main__":
    train_script(__file__)
