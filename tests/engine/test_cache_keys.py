"""A cached kernel must not outlive an edit to anything that it has compiled in."""

from importlib import import_module

import pytest

from hmmkit.core import compiling


@pytest.mark.parametrize(
    ("kernels", "edited", "stale"),
    [
        ("engine.cpu.stages.tape", "core.tracing.steps", True),  # constants, imported as a module
        ("engine.cpu.driver", "core.addresses", True),  # a helper's helper
        ("models.kalman.plain", "engine.cpu.simd", True),
        ("engine.cpu.driver", "engine.cpu.stages.tape", False),
    ],
)
def test_the_key_follows_what_a_kernel_imports(kernels, edited, stale, monkeypatch):
    name, source, key = (
        import_module(f"hmmkit.{kernels}").__name__,
        compiling._source,
        compiling._fingerprint.__wrapped__,
    )
    before = key(name)
    monkeypatch.setattr(compiling, "_source", lambda module: source(module) + b"#" * (module == f"hmmkit.{edited}"))
    assert (key(name) != before) == stale
