"""What each server wants of a request that others do not: one table, and the edits that its rows name."""
