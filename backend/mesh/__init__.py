"""The back end for meshes of processing elements."""
