"""What an agent keeps on disk. A failed write is reported, and never stops the predictions."""
