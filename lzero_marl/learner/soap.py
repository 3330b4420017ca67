"""SOAP (Vyas et al. 2024): Adam, run in the eigenbases of each weight matrix's gradient covariances."""

from inspect import unwrap
from typing import Any, NamedTuple

import torch
from torch import Tensor

BETAS, EPSILON = (0.9, 0.99), 1e-8
SIDES = range(8, 513)  # of a matrix that is rotated: a thinner one gains nothing, and a wider one costs too much
EARLY_REFRESHES, REFRESH_PERIOD = (2, 4, 8, 16), 40  # the steps at which the bases are found again
COVARIANCE_PERIOD = 4  # after the first refreshes, the covariances take in one gradient in so many
JITTER = 1e-7  # of a covariance's trace, added to its diagonal


class Matrix(NamedTuple):
    """Views of the optimiser's flat tensors, for one weight matrix [rows, columns]."""

    gradient: Tensor  # rotated in place, once the covariances have seen it
    first_moment: Tensor  # both moments are kept rotated
    second_moment: Tensor
    direction: Tensor
    covariances: tuple[Tensor, Tensor]  # [rows, rows] and [columns, columns]
    bases: tuple[Tensor, Tensor]  # their eigenvectors, as columns


class Uncompiled(torch.optim.Optimizer):
    """Without torch's wrappers for its compiler, whose import would be a fifth of a run's start."""

    add_param_group = unwrap(torch.optim.Optimizer.add_param_group)
    state_dict = unwrap(torch.optim.Optimizer.state_dict)
    load_state_dict = unwrap(torch.optim.Optimizer.load_state_dict)


class Soap(Uncompiled):
    """Steps `flat`, which holds parameters of these `shapes` end to end. Those that are not rotated get plain AdamW.

    `speeds` multiplies the learning rate of each entry of `flat`.
    """

    def __init__(
        self, flat: Tensor, shapes: list[torch.Size], lr: float, weight_decay: float, speeds: Tensor | float = 1.0
    ) -> None:
        super().__init__([flat], {"lr": lr, "weight_decay": weight_decay})
        self.flat, self._shapes, self._speeds = flat, shapes, speeds
        sides = [side for shape in shapes if _is_rotated(shape) for side in shape]
        identities = torch.cat([torch.zeros(0), *(torch.eye(side).flatten() for side in sides)]).to(flat)
        self.state[flat] = {
            "step": 0,
            "first_moment": torch.zeros_like(flat),
            "second_moment": torch.zeros_like(flat),
            "covariances": torch.zeros_like(identities),
            "bases": identities,
        }
        self._gradient, self._direction = torch.zeros_like(flat), torch.zeros_like(flat)
        self._matrices = self._views()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._matrices = self._views()

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,), state, (beta_1, beta_2) = self.param_groups, self.state[self.flat], BETAS
        state["step"] = step = state["step"] + 1
        assert self.flat.grad is not None
        gradient = self._gradient.copy_(self.flat.grad)
        period = 1 if step <= REFRESH_PERIOD else COVARIANCE_PERIOD
        for matrix in self._matrices:
            own, (of_rows, of_columns), (left, right) = matrix.gradient, matrix.covariances, matrix.bases
            if step % period == 0:
                kept = beta_2**period
                of_rows.addmm_(own, own.T, beta=kept, alpha=1 - kept)
                of_columns.addmm_(own.T, own, beta=kept, alpha=1 - kept)
            if step in EARLY_REFRESHES or step % REFRESH_PERIOD == 0:
                _refresh(matrix)
            torch.mm(left.T @ own, right, out=own)

        state["first_moment"].lerp_(gradient, 1 - beta_1)
        state["second_moment"].mul_(beta_2).addcmul_(gradient, gradient, value=1 - beta_2)
        torch.div(state["first_moment"], state["second_moment"].sqrt().add_(EPSILON), out=self._direction)
        for matrix in self._matrices:
            left, right = matrix.bases
            torch.mm(left @ matrix.direction, right.T, out=matrix.direction)
        self._direction *= self._speeds
        unbiased = (1 - beta_2**step) ** 0.5 / (1 - beta_1**step)
        self.flat.mul_(1 - group["lr"] * group["weight_decay"]).sub_(self._direction, alpha=group["lr"] * unbiased)

    def _views(self) -> list[Matrix]:
        state, rotated = self.state[self.flat], [shape for shape in self._shapes if _is_rotated(shape)]

        def by_matrix(flat: Tensor) -> list[Tensor]:
            parts = zip(flat.split([shape.numel() for shape in self._shapes]), self._shapes, strict=True)
            return [part.view(shape) for part, shape in parts if _is_rotated(shape)]

        def by_side(flat: Tensor) -> list[tuple[Tensor, Tensor]]:
            sides = [side for shape in rotated for side in shape]
            squares = [
                part.view(side, side) for part, side in zip(flat.split([n * n for n in sides]), sides, strict=True)
            ]
            return list(zip(squares[::2], squares[1::2], strict=True))

        if not rotated:
            return []
        like_weights = map(by_matrix, (self._gradient, state["first_moment"], state["second_moment"], self._direction))
        square = by_side(state["covariances"]), by_side(state["bases"])
        return [Matrix(*views) for views in zip(*like_weights, *square, strict=True)]


def _is_rotated(shape: torch.Size) -> bool:
    return len(shape) == 2 and all(side in SIDES for side in shape)


def _refresh(matrix: Matrix) -> None:
    """Finds the bases again, and carries both moments into them."""
    turns = []
    for covariance, basis in zip(matrix.covariances, matrix.bases, strict=True):
        scaled = covariance / (covariance.trace() + 1e-30)
        scaled.diagonal().add_(JITTER)
        new = torch.linalg.eigh(scaled).eigenvectors
        turns.append(basis.T @ new)
        basis.copy_(new)
    left, right = turns
    matrix.first_moment.copy_(left.T @ matrix.first_moment @ right)
    matrix.second_moment.copy_(left.square().T @ matrix.second_moment @ right.square())
