"""Runs the examples' programs, which `make test-examples` builds, and holds their networks to PyTorch's results."""

import os
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("BUILD", ROOT / "build"))
MODELS = BUILD / "models"
LOW_PRECISIONS = {"bf16": torch.bfloat16, "f16": torch.float16}
PRECISIONS = ["f32", *LOW_PRECISIONS]


def run(*command, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, timeout=300, **options)


def output_of(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def refusal_of(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 1, result
    assert b"Traceback" not in result.stderr
    return result.stderr.decode()


def distance(found, expected):
    """Relative L2."""
    return ((found.double() - expected.double()).norm() / expected.double().norm()).item()


def run_network(network, weights, x, precision, like):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/input.safetensors"
        save_file({"input": x.float().contiguous()}, path)
        raw = output_of(BUILD / "python-tests/run_network", "--precision", precision, network, weights, path)
    parts = torch.frombuffer(bytearray(raw), dtype=torch.float32).split([tensor.numel() for tensor in like])
    return [part.view(tensor.shape) for part, tensor in zip(parts, like, strict=True)]


@torch.no_grad()
def compare_with_pytorch(network, weights, original, x, precision):
    """With autocast off, every output is within 1e-5 of PyTorch's; with it on, within twice PyTorch's own error."""
    expected = original(x)
    found = run_network(network, weights, x, precision, expected)
    errors = [distance(*pair) for pair in zip(found, expected, strict=True)]
    if precision == "f32":
        limits = [1e-5] * len(errors)
    else:
        with torch.autocast("cpu", LOW_PRECISIONS[precision]):
            theirs = [distance(*pair) for pair in zip(original(x), expected, strict=True)]
        print(f"{network} under PyTorch's {precision} autocast: {', '.join(f'{error:.1e}' for error in theirs)}")
        limits = [2 * error for error in theirs]
        assert min(errors) > 1e-5, "this is as close as f32, so autocast was not on"
    figures = ", ".join(f"{error:.1e} (limit {limit:.1e})" for error, limit in zip(errors, limits, strict=True))
    print(f"{network} in {precision}, each output's distance from PyTorch's f32: {figures}")
    assert all(error <= limit for error, limit in zip(errors, limits, strict=True)), figures
