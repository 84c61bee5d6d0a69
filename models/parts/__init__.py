"""What models of counts are made of: a structure, a scatter and a prior, and the numerical objects that serve them."""
