"""Writes config.md from the schema, and lightzero.md: `python docs/config_page.py`."""

import json
from itertools import groupby
from pathlib import Path
from typing import Literal, get_args, get_origin

from lzero_marl.config import Config
from lzero_marl.config.keys import leaves
from lzero_marl.config.lightzero import COUNTERPARTS

INTRODUCTION = """# Config keys

A config states only what differs from these defaults, as nested or dotted keys. A misspelt key, a wrong type or an
impossible value is an error. `python docs/config_page.py` writes this page from `lzero_marl/config/`.

```yaml
env.tasks: [Foraging-8x8-2p-2f-coop-v3]
policy:
  type: ma_efficientzero
  learn: {learning_rate: 3e-4}
```

A default of `null` that is described as following from the task is filled in before the run starts. `train` prints
those values, and writes them to `config.yaml`. A resumed run keeps them.

A *bare* environment is a function, or a `gym:` or `jaxmarl:` id, that is given to `train` in place of a config.
It gets the same defaults, except that its `policy.type` [follows from its actions and its reward](environments/own.md).
"""


def page() -> str:
    def section(leaf: tuple) -> str:
        return leaf[0].rpartition(".")[0]

    keys, lines = list(leaves(Config())), [INTRODUCTION]
    order = list(dict.fromkeys(map(section, keys)))
    for title, group in groupby(sorted(keys, key=lambda leaf: order.index(section(leaf))), section):
        lines += [f"## {title or 'Top level'}\n", "| key | default | meaning |", "|---|---|---|"]
        for name, spec, default in group:
            kind = get_args(spec.type)[0] if get_origin(spec.type) is list else spec.type
            choices = get_args(kind) if get_origin(kind) is Literal else ()
            listed = f" Choices: {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
            lines.append(f"| `{name}` | `{json.dumps(default)}` | {spec.metadata['doc']}{listed} |")
        lines.append("")
    return "\n".join(lines)


LIGHTZERO = """# From LightZero

A LightZero config does not run here as it is. The refusal of one of these keys names ours. Its other keys, such as
those for augmentation, the support of its value heads and its analyses, have no counterpart. Its `muzero`,
`efficientzero` and `sampled_efficientzero` are our `ma_` policies, and all of ours use Gumbel search unless
`policy.search.algorithm` is `puct`. Start from our defaults: its values were chosen for far larger budgets.

| LightZero | here | note |
|---|---|---|
"""


def lightzero_page() -> str:
    rows = [f"| `{theirs}` | {key and f'`{key}`'} | {note} |\n" for theirs, (key, note) in COUNTERPARTS.items()]
    return LIGHTZERO + "".join(rows)


if __name__ == "__main__":
    Path(__file__).with_name("lightzero.md").write_text(lightzero_page())
    Path(__file__).with_name("config.md").write_text(page())
