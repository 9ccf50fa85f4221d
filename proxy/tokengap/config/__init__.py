"""Settings: their declaration, the forms they accept, and where they come from."""
