"""SOAP against torch's AdamW and a slow twin."""

import numpy as np
import torch
from numpy.testing import assert_allclose

import tiny
from lzero_marl import train
from lzero_marl.learner.soap import Soap
from test_resume import state


def stepped(optimiser, flat, gradients):
    for gradient in gradients:
        flat.grad = gradient.flatten().clone()
        optimiser.step()
    return flat


def test_what_is_not_rotated_gets_adamw():
    shapes = [torch.Size(shape) for shape in [(9,), (2, 30), (8, 8, 2)]]
    start, *gradients = torch.randn(21, 197, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    ours, theirs = start.clone(), start.clone()
    stepped(Soap(ours, shapes, 0.01, 0.1), ours, gradients)
    stepped(torch.optim.AdamW([theirs], 0.01, (0.9, 0.99), weight_decay=0.1), theirs, gradients)
    assert_allclose(ours, theirs, atol=1e-6)


def test_a_matrix_steps_as_adam_does_in_the_eigenbasis_of_its_flattened_gradient():
    """The twin never rotates a matrix: it uses the Kronecker product of the two bases, on vectors."""
    gradients = np.random.default_rng(0).normal(size=(45, 8, 10))
    weights, first, second, basis = np.zeros(80), np.zeros(80), np.zeros(80), np.eye(80)
    of_rows, of_columns = np.zeros((8, 8)), np.zeros((10, 10))
    for step, gradient in enumerate(gradients, 1):
        of_rows = 0.99 * of_rows + 0.01 * gradient @ gradient.T
        of_columns = 0.99 * of_columns + 0.01 * gradient.T @ gradient
        if step in (2, 4, 8, 16, 40):
            old, basis = basis, np.kron(np.linalg.eigh(of_rows)[1], np.linalg.eigh(of_columns)[1])
            second = (basis.T @ old) ** 2 @ second
        first = 0.9 * first + 0.1 * gradient.ravel()
        second = 0.99 * second + 0.01 * (basis.T @ gradient.ravel()) ** 2
        weights -= 0.01 * basis @ (basis.T @ first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.99**step)))
    flat = torch.zeros(83, dtype=torch.float64)
    with_bias = torch.from_numpy(np.hstack([np.ones((45, 3)), gradients.reshape(45, 80)]))
    stepped(Soap(flat, [torch.Size([3]), torch.Size([8, 10])], 0.01, 0), flat, with_bias)
    assert_allclose(flat, [-0.45] * 3 + list(weights), atol=1e-5)


def test_it_resumes_exactly_on_any_number_of_threads():
    def trained(out, updates, threads):
        config = tiny.config(["tiny:delay"], updates=updates, policy__learn__optimiser="soap", run__threads=threads)
        return state(train(config, out=out))

    trained("run", 13, 1)
    resumed, whole = trained("run", 44, 2), trained("whole", 44, 1)
    assert resumed["model"] == whole["model"]
