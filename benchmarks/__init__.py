"""Times pointbox beside its peers. docs/benchmarks/method.md has the method."""
