"""The outside services that the lab stands in for."""
