"""Tools in disguise, so that a model cannot lean on having met them before."""
