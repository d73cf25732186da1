"""From a table's cells to a log's arrays."""
