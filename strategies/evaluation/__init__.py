"""Performance figures and the tests that tell an edge from luck."""
