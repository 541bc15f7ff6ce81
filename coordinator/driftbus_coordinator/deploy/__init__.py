"""Setting up a server: its certificates, its broker's configuration, and who may connect."""
