"""The options that cannot be used together."""

from lzero_marl.config.sections import Config
from lzero_marl.errors import UserError

EXCLUDED = {  # what each rules out
    "policy.model.shared=false": ["policy.search.coordinated"],
    "env.global_state": ["policy.type=ma_bc", "policy.q.mixer=none", "policy.q.mixer=vdn"],
    "population.size above 1": [
        "a model-free policy.type",
        "policy.model.recurrent",
        "stages",
        "run.collectors",
        "run.reanalysers",
    ],
    "env.partners": ["policy.search.coordinated", "stages"],
    "policy.type=ma_ppo": ["stages"],
    "policy.search.model=simulator": ["a model-free policy.type", "env.manager.type=subprocess", "run.collectors"],
    "env.shaping": ["stages"],
    "run.imitate": ["a model-free policy.type", "stages"],
    "population.bisector": ["population.mode=sharing", "population.mode=curiosity"],
}


def check_combinations(config: Config) -> None:
    chosen = _chosen(config)
    for option, others in EXCLUDED.items():
        for other in others:
            if option in chosen and other in chosen:
                raise UserError(f"{option} cannot be combined with {other}.")


def _chosen(config: Config) -> set[str]:
    policy, run, population = config.policy, config.run, config.population
    options = {
        "a model-free policy.type": not policy.plans,
        f"policy.type={policy.type}": True,
        f"policy.q.mixer={policy.q.mixer}": policy.family == "action_values",
        "policy.model.recurrent": policy.model.recurrent,
        "policy.model.shared=false": not policy.model.shared,
        "policy.search.coordinated": policy.search.coordinated,
        "env.global_state": config.env.global_state,
        "env.partners": bool(config.env.partners),
        f"policy.search.model={policy.search.model}": True,
        f"env.manager.type={config.env.manager.type}": True,
        "env.shaping": config.env.shaping is not None,
        "run.imitate": run.imitate is not None,
        "population.size above 1": population.size > 1,
        "population.bisector": population.size > 1 and population.bisector,
        f"population.mode={population.mode}": True,
        "stages": bool(set(config.stages) - {"adapt", "zero_shot"}),  # which train nothing
        "run.collectors": run.collectors > 0,
        "run.reanalysers": run.reanalysers > 0,
    }
    return {name for name, is_chosen in options.items() if is_chosen}
