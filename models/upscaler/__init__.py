"""Beyond the paper: a second stage that redraws StyleVAR's small painting at full size."""
