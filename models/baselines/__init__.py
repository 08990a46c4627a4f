"""Style transfer methods other than StyleVAR."""
