"""Apple GPUs: the Metal Shading Language, compiled and run by Metal through PyObjC."""
