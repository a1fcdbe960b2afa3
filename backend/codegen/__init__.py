"""What the mesh and VLIW code generators share: how loops are counted, and how pipelines are entered."""
