"""Changes that may cure a finding, and the search for inputs that work. Nothing here runs a model."""
