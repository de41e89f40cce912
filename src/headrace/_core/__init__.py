"""The engine: pipes, cursors, the graph, seeds, marks and errors."""
