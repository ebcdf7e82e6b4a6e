"""From a NumPy function to machine code for it and its exact derivatives."""
