"""Devices, the NPU's set-up, transfers, and the loading of libraries."""
