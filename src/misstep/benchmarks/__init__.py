"""Published benchmarks, each as a suite. None imports another."""
