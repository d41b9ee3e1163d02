"""Times pointbox beside its peers. docs/benchmarks/performance.md has the method."""
