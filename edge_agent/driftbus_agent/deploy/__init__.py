"""Setting up a device from its bundle, and finding out why one does not work."""
