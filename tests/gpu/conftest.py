"""These tests need a CUDA card, and nothing but pytest and synthetic data. `make gpu` runs them."""

import pytest
import torch


@pytest.fixture(autouse=True)
def exact_cpu_and_a_card(monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    monkeypatch.setenv("DEEPVIS_PRECISION", "float32")
    monkeypatch.setenv("DEEPVIS_GRAPHS", "1")
