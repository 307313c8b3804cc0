"""Our speed beside the peers'. `make bench` runs it, and docs/performance.md gives the method."""
