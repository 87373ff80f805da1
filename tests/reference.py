"""Reference material that lives beside the checkout. Tests that need it skip without it."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")


def manifest(folder):
    """Return the entries of `models` or `benchmarks`, or none if the material is absent."""
    path = SHARED / folder / "manifest.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else []
