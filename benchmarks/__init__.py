"""Benchmarks of Red Quartz and of its peers."""
