import pytest
import torch

from ops_ascend import npu
from trainer.training.adam import Adam


@pytest.mark.parametrize("is_older_npu", [False, True])
def test_the_fused_and_the_plain_steps_follow_adam_s_formula(monkeypatch, is_older_npu):
    monkeypatch.setattr(npu, "is_before_a2", lambda _: is_older_npu)
    generator = torch.Generator().manual_seed(0)
    ours = torch.randn(5, 3, generator=generator, requires_grad=True)
    optimiser = Adam([ours])
    weights, mean, mean_square = ours.detach().double(), 0, 0
    for step in range(1, 4):
        ours.grad = torch.randn(5, 3, generator=generator)
        mean = 0.9 * mean + 0.1 * ours.grad.double()
        mean_square = 0.999 * mean_square + 0.001 * ours.grad.double().square()
        weights -= 0.1 * mean / (1 - 0.9**step) / ((mean_square / (1 - 0.999**step)).sqrt() + 1e-8)
        optimiser.step(0.1)
    torch.testing.assert_close(ours.detach(), weights.float())
