"""Which cluster a device belongs in. docs/guarded.md gives the principle."""
