"""One interface for everything that paints."""
