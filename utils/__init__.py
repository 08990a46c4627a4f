"""Files, data, devices and other parts that know nothing of the networks."""
