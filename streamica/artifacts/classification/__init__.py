"""Component classification: features, label probabilities and the evidence for each label."""
