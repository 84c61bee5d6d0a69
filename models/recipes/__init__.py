"""The familiar models, each a short recipe over the parts."""
