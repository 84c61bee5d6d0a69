"""Where a sequence of throws changed its die."""
