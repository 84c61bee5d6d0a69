"""The numerics of the rows' latents: their integrals, their starts and their changes of basis."""
