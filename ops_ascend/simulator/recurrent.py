"""GRU and LSTM for the simulated NPU. torch_npu has kernels of its own, for which these formulas stand in."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

aten = torch.ops.aten


def _gru_cell(x: Tensor, hidden: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> Tensor:
    """Compute the next hidden state as `torch.nn.GRUCell` does, whose names the weights and biases have."""
    input_reset, input_update, input_new = aten.linear(x, w_ih, b_ih).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = aten.linear(hidden, w_hh, b_hh).chunk(3, 1)
    reset_gate = (input_reset + hidden_reset).sigmoid()
    update_gate = (input_update + hidden_update).sigmoid()
    return (1 - update_gate) * (input_new + reset_gate * hidden_new).tanh() + update_gate * hidden


def _lstm_cell(x: Tensor, state: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> Any:
    """Compute the next (hidden, cell) state as `torch.nn.LSTMCell` does, whose names the weights and biases have."""
    hidden, cell = state
    gates = aten.linear(x, w_ih, b_ih) + aten.linear(hidden, w_hh, b_hh)
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


def register(aten_library: torch.library.Library) -> None:
    """Make GRU and LSTM cells and layers run on the simulated NPU, by adding them to torch's "aten" library.

    They are written with simpler torch operators, from which autograd derives their gradients.
    """
    formulas = {
        aten.gru_cell.default: _gru_cell,
        aten.lstm_cell.default: _lstm_cell,
        aten.lstm.input: decomposition_table[aten.lstm.input],
        aten.gru.input: decomposition_table[aten.gru.input],
    }
    for func, formula in formulas.items():
        aten_library.impl(func, formula, "AutogradPrivateUse1")
