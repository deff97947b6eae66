"""Matrix products and factorisations, made of register tiles."""
