"""The cold-start fit: initialization, likelihood maximization and reliability estimates."""
