"""BrainVision: a header, markers and samples. MNE reads them."""
