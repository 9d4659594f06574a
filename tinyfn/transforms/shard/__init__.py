"""Functions of one device's data, mapped over a mesh."""
