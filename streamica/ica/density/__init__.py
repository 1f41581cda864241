"""The generalized gamma mixture (MGΓD), its maximum likelihood fits, and its score function."""
