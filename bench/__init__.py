"""The benchmarks. tools/bench runs them."""
