"""Findings about a device's own columns. Start at `monitor.py`; docs/findings.md has the method."""
