import pytest


@pytest.fixture
def no_pictures(monkeypatch):
    """Saves a second or so in each test that looks at none."""
    monkeypatch.setattr("driftbus_lab.report.canvas.png", lambda figure: b"picture")
