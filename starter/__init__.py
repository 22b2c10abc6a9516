"""The trained weights that ship in the package, and the recipe that rebuilds them."""
