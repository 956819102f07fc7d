"""Files in, devices out: a module per format, and the discovery that finds them."""
