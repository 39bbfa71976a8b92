"""Thin adapters for game engines. Each needs its extra, and the core imports none of them."""
