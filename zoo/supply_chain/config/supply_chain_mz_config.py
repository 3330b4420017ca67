"""MuZero on a supply chain of three sites."""

from lzero_marl import make_configs, train_script

main_config, create_config = make_configs(
    {
        "exp_name": "runs/supply_chain_mz",
        "max_env_step": 20_000,
        "env": {"tasks": ["zoo.supply_chain.envs.chain:SupplyChain"], "metrics": ["fill_rate", "mean_stock"]},
    }
)

if __name__ == "__main__":
    train_script(__file__)
