"""Benchmarks, through the public interface only. Run them all with `python -m bench`."""
