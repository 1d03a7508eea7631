"""Tests that run Nova's own code beside ours: `tox -e nova`."""

import pytest

pytest.importorskip("nova", reason="Nova is not installed; run tox -e nova")
