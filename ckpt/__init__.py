"""The bundled model and, in a checkout, the downloaded ones."""
