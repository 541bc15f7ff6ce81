"""What agent and coordinator have in common: the spec, the wire format and the link."""
