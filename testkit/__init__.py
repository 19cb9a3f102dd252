"""A loopback Hub and model-file builders for tests, benchmarks and examples. Not shipped."""
