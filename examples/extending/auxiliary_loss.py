"""An auxiliary loss: from each unrolled latent, decode the agent's own entity row at that step."""

import torch

import lzero_marl
from lzero_marl.extend import ALGORITHMS, Loss, TeamModel


class DecodingModel(TeamModel):
    """The stock model with one more head. The search never uses that, so it stays native."""

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.decoder = torch.nn.Linear(config.model.latent_size, spec.entity_size)


def decoding(step):
    """`step` is the forward pass, with the model, the targets and what was unrolled."""
    decoded = step.model.decoder(step.latents[:, 1:])  # [B, K, F]
    own_rows = step.model.inputs(step.targets.later_entities[:, :, 0])  # standardised, whatever their scale
    return ((decoded - own_rows).square() * step.known[:, 1:]).sum()  # `known` makes the sum a masked mean


# Its curve is `decoding_loss`, and `policy.learn.loss_weights.decoding` changes its weight.
ALGORITHM = ALGORITHMS["ma_muzero"].variant("decoding", model=DecodingModel, losses={"decoding": Loss(decoding, 1.0)})

if __name__ == "__main__":
    lzero_marl.train("lbf_mz", algorithm=ALGORITHM, out="runs/auxiliary_loss", max_env_step=16_000)
