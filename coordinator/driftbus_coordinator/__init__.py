"""The coordinator: one model per concept, averaged only within it."""
