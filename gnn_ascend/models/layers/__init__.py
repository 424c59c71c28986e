"""The parts that models are built from: propagation, residual layers, dropout, and the fusion of meta-paths."""
